import { Controller, Param, Query } from '@nestjs/common';
import { IsString } from 'class-validator';
import {
  safeEqual,
  WebhookEvent,
  WebhookHandler,
  type SchemeCredentials,
  type SourceOptions,
  type WebhookScheme,
} from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { event, HMAC, useApps, type Request } from './rig.js';

const apps = useApps();

class Account {
  @IsString() owner!: string;
  constructor(readonly id: string) {}
}
const accountBy = (read: (value: any) => string) => ({ transform: (value: unknown) => new Account(read(value)) });

let seen: WebhookEvent<any>[];
let accounts: Account[];
let sourceCount = 0;

@Controller(['hooks', 'hooks/:channel'])
class Hooks {
  @WebhookHandler('*') look(received: WebhookEvent) {
    seen.push(received);
  }
  @WebhookHandler('piped') piped(
    @Param('channel', accountBy(String)) named: Account,
    @Query(accountBy((query) => query.account)) whole: Account,
  ) {
    accounts = [named, whole];
  }
}

/** Gives the events that ran. */
async function receive(source: object, path: string, request: Request) {
  seen = [];
  const sources = { [`source${++sourceCount}`]: source as SourceOptions };
  const rig = await apps.start({ controllers: [Hooks], webhooks: { sources } });
  expect((await rig.send(path, request)).status).toBe(200);
  await drainWebhooks(rig.host.app);
  return seen;
}

function receiveOwn(secret: string, body: string, more: Partial<WebhookScheme> = {}) {
  const scheme: WebhookScheme = { name: 'own', verify: (r) => safeEqual(r.header('x-acme'), secret), ...more };
  return receive({ scheme, secret }, '/hooks', { headers: { 'x-acme': secret }, body });
}

const shown = (events: WebhookEvent[]) => JSON.stringify(events.map((each) => [each, each.rawBody.toString()]));

it("gives a handler what its own pipe makes of a route's or a query's parameter", async () => {
  await receive(HMAC, '/hooks/acme?account=globex', signWebhook(HMAC, { payload: event('piped') }));
  expect(accounts.map(({ id }) => id)).toEqual(['acme', 'globex']);
});

it("stores the bytes that came, although a source's function overwrites them", async () => {
  const accept = ({ rawBody }: WebhookEvent) => Boolean(rawBody.fill('x'));
  const payload = event('look');
  const [received] = await receive({ ...HMAC, accept }, '/hooks', signWebhook(HMAC, { payload }));
  expect([received?.payload, received?.rawBody.toString()]).toEqual([payload, JSON.stringify(payload)]);
});

describe('a secret that is an ordinary word', () => {
  it.each(['whatsapp', 'hello', '12345'])("leaves Meta's data whole when verifyToken is %s", async (word) => {
    const source = { scheme: 'meta', secret: 'an-app-secret', verifyToken: word } as const;
    const value = { messaging_product: 'whatsapp', messages: [{ id: 'm1', text: { body: word }, tags: [word] }] };
    const payload = { object: 'page', entry: [{ id: '1', changes: [{ field: 'messages', value }] }] };
    const signed = signWebhook(source, { payload, headers: { 'x-site': `${word}.example.com` } });
    const [received] = await receive(source, `/hooks/${word}?channel=${word}&verify_token=${word}`, signed);

    expect(received).toMatchObject({ payload: { value }, params: { channel: word } });
    expect([received!.query, received!.headers['x-site']]).toEqual([{ channel: word }, `${word}.example.com`]);
    expect(received!.rawBody.toString()).toBe(JSON.stringify(payload));
  });

  it('is removed from a field that is named like a credential', async () => {
    const source = { ...HMAC, secret: 'sesame' };
    const payload = event('look', { config: { sharedSecret: 'sesame' } });
    expect(shown(await receive(source, '/hooks', signWebhook(source, { payload })))).not.toContain('sesame');
  });

  it('is removed from any field of an own scheme, which may send it anywhere', async () => {
    const events = await receiveOwn('sesame', JSON.stringify(event('look', { proof: 'sesame' })));
    expect(events).toHaveLength(1);
    expect(shown(events)).not.toContain('sesame');
  });
});

describe('a secret is not stored', () => {
  it.each([
    ['as a number', '987654321', '{"proof":987654321}'],
    ['as an XML element', 'short-1', '<event><proof>short-1</proof></event>'],
    ['as an XML attribute', 'short-1', "<event proof='short-1'/>"],
    ['in JSON within text', 'short-1', JSON.stringify({ inner: JSON.stringify({ proof: 'short-1' }) })],
  ])('%s', async (_how, secret, body) => {
    const events = await receiveOwn(secret, body, { read: ({ payload }) => ({ id: 'e1', type: 'look', payload }) });
    expect(events).toHaveLength(1);
    expect(shown(events)).not.toContain(secret);
  });
});

describe('a field that a scheme names', () => {
  const credentials: SchemeCredentials = { fields: ['login', 'items.pin'] };
  const read: WebhookScheme['read'] = ({ payload }) =>
    [payload].flat().map((item: any) => ({ id: item.id, type: 'look', payload: item }));

  it.each([
    ['an object', { login: { user: 'named-1', pass: 'named-2' } }, {}],
    ['a list', { login: ['named-1'] }, {}],
    ['in a list', { items: [{ pin: 'named-1', sku: 'a' }] }, { items: [{ sku: 'a' }] }],
    ['a number that is also an amount', { login: 7, amount: 7, text: '7' }, { amount: 7, text: '7' }],
  ])('is removed, and nothing else, when it is %s', async (_what, fields, left) => {
    const [received] = await receiveOwn('an-own-secret', JSON.stringify({ id: 'e1', ...fields }), {
      credentials,
      read,
    });
    const kept = { id: 'e1', ...left };
    expect([received!.payload, JSON.parse(received!.rawBody.toString())]).toEqual([kept, kept]);
  });

  it('is removed from each item of a batch, with its copies there', async () => {
    const items = ['a', 'b'].map((id) => ({ id, login: `named-${id}`, copy: `named-${id}` }));
    const events = await receiveOwn('an-own-secret', JSON.stringify(items), { credentials, read });
    expect(events.map(({ rawBody }) => rawBody.toString()).sort()).toEqual(['{"id":"a"}', '{"id":"b"}']);
  });
});
