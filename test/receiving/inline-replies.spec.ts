import { Readable } from 'node:stream';
import { Controller, StreamableFile } from '@nestjs/common';
import { Exclude } from 'class-transformer';
import { WebhookHandler, WebhookInputError, WebhookResponse, WebhookTransaction } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { EntityManager } from 'typeorm';
import { ADAPTERS } from '../support/app.js';
import { event, HMAC, useApps, type Rig } from './rig.js';

const apps = useApps();
const TWIML = '<?xml version="1.0" encoding="UTF-8"?><Response><Message>Grüß dich</Message></Response>';
const BYTES = Buffer.from([0, 0xff, 0xfe, 0x80]);

/** As in Twilio's SDK, the builder is circular and only `toString` gives the XML. */
class MessagingResponse {
  response = { parent: this };
  toString() {
    return TWIML;
  }
}

class User {
  name = 'Ann';
  @Exclude() passwordHash = 'hash';
}

let reply: () => unknown;
let runs: number;
beforeEach(() => void (runs = 0));

@Controller('hooks')
class Hooks {
  @WebhookHandler('ask', { inline: true }) ask() {
    runs++;
    return reply();
  }
  @WebhookHandler('ask-in-transaction', { inline: true }) write(@WebhookTransaction() _manager: EntityManager) {
    return this.ask();
  }
}

describe.each(ADAPTERS)('an inline reply on %s', (adapter) => {
  let rig: Rig;
  apps.shared(
    () => ({ adapter, controllers: [Hooks], webhooks: { sources: { shop: HMAC } } }),
    (started) => (rig = started),
  );

  async function ask(payload: object) {
    const response = await fetch(`${rig.host.url}/hooks`, { method: 'POST', ...signWebhook(HMAC, { payload }) });
    const { status, headers } = response;
    const body = Buffer.from(await response.arrayBuffer());
    return { status, type: headers.get('content-type'), version: headers.get('stripe-version'), body };
  }

  const bytes = { type: 'application/octet-stream', body: BYTES };
  const approval = { headers: { 'Stripe-Version': '2025-03-31', 'Content-Length': '1' }, body: { approved: true } };
  const approved = { type: 'application/json; charset=utf-8', version: '2025-03-31', body: '{"approved":true}' };
  const csv = { status: 422, headers: { 'Content-Type': 'text/csv' }, body: 'a,b' };

  it.each<[string, () => unknown, object]>([
    ["Twilio's builder", () => new MessagingResponse(), { type: 'text/xml; charset=utf-8', body: TWIML }],
    [
      'an entity, less what it excludes',
      () => ({ user: new User() }),
      { type: approved.type, body: '{"user":{"name":"Ann"}}' },
    ],
    ['a Buffer', () => BYTES, bytes],
    ['a Uint8Array', () => new Uint8Array(BYTES), bytes],
    ['a stream', () => Readable.from([BYTES]), bytes],
    ['a StreamableFile', () => new StreamableFile(BYTES, { type: 'audio/wav' }), { type: 'audio/wav', body: BYTES }],
    ['a response with a header', () => new WebhookResponse(approval), approved],
    [
      'a response with a status and a type',
      () => new WebhookResponse(csv),
      { status: 422, type: 'text/csv', body: 'a,b' },
    ],
    ['an empty response', () => new WebhookResponse({ status: 204 }), { status: 204, type: null, body: '' }],
  ])('sends %s, and the same to a duplicate', async (_what, give, { body, ...head }: any) => {
    reply = give;
    for (const payload of [event('ask'), event('ask-in-transaction')]) {
      const expected = { status: 200, version: null, ...head, body: Buffer.from(body) };
      expect([await ask(payload), await ask(payload)]).toEqual([expected, expected]);
      await rig.stored(payload.id);
    }
    expect(runs).toBe(2);
  });

  it('that cannot be sent fails the event, and says why', async () => {
    reply = () => ({ total: 1n });
    const payload = event('ask');
    expect((await ask(payload)).status).toBe(500);
    expect((await rig.stored(payload.id, 'failed')).lastError).toMatch(/returned cannot be sent: .*BigInt/);
  });
});

it.each([
  [{ status: 101 }, /status must be/],
  [{ status: 204, body: 'text' }, /body must be left out/],
  [{ headers: { 'x-note': 'a\r\nset-cookie: b' } }, /headers cannot be sent/],
  [{ headers: { 'bad name': 'a' } }, /headers cannot be sent/],
  [{ statusCode: 200 }, /statusCode is not known/],
])('WebhookResponse refuses %j', (init, message) => {
  expect(() => new WebhookResponse(init as object)).toThrow(WebhookInputError);
  expect(() => new WebhookResponse(init as object)).toThrow(message);
});
