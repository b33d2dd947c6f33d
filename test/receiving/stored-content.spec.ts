import { createHmac } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:http2';
import { Controller, Param, Query } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { TypeOrmModule } from '@nestjs/typeorm';
import {
  ProcessedEventsRepository,
  safeEqual,
  Webhook,
  WebhookEvent,
  WebhookHandler,
  WebhooksModule,
  type SourceOptions,
  type WebhookScheme,
} from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { DataSource } from 'typeorm';
import { ADAPTERS, type Adapter } from '../support/app.js';
import { event, HMAC, useApps, type Rig } from './rig.js';

const apps = useApps();
const JSON_TYPE = { 'content-type': 'application/json' };

let seen: Record<string, any>[];
let sourceCount = 0;
beforeEach(() => void (seen = []));

function look({ tenant, type, id, payload, rawBody, headers, params, query }: WebhookEvent) {
  seen.push({
    ...JSON.parse(JSON.stringify({ tenant, type, id, payload, headers, params, query })),
    rawBody: rawBody.toString(),
    typeOfAt: typeof payload.at,
  });
}

function spoil({ payload, headers, params, query }: Record<string, any>) {
  for (const part of [payload, headers, params, query]) part.spoiled = 'yes';
}

@Controller(['hooks', 'hooks/:account'])
class Hooks {
  @WebhookHandler('change') first(received: WebhookEvent) {
    look(received);
    spoil(received);
    received.rawBody.fill('x');
  }
  @WebhookHandler('change') second(received: WebhookEvent) {
    look(received);
    spoil(received);
    if (received.attempt === 1) throw new Error('Not yet.');
  }
  @WebhookHandler(['look', 'delivered', 'im.*', 'pull_request']) look(received: WebhookEvent) {
    look(received);
  }
  @WebhookHandler('parts') parts(@Query('order') order: string, @Param('account') account: string, @Webhook() e: any) {
    seen.push({ order, account, spread: Object.keys({ ...e }) });
  }
}

function start(source: object, adapter?: Adapter) {
  const sources = { [`source${++sourceCount}`]: { retrySchedule: ['10ms'], ...source } as SourceOptions };
  return apps.start({ adapter, controllers: [Hooks], webhooks: { sources } });
}

async function accepted(rig: Rig, sending: Promise<{ status: number }>) {
  expect((await sending).status).toBe(200);
  await drainWebhooks(rig.host.app, { includeScheduled: true });
}

/** Every stored request and event, as a dump would show them. */
async function dump(dataSource: DataSource) {
  const rows = [];
  for (const table of ['requests', 'events']) rows.push(...(await dataSource.query(`SELECT * FROM hookline_${table}`)));
  return rows.flatMap((row) => Object.values(row).map(String)).join('\n');
}

const trusting = (more: Partial<WebhookScheme>): WebhookScheme => ({
  name: 'own',
  verify: (request, secrets) => secrets.some((secret) => safeEqual(request.header('x-acme'), secret)),
  ...more,
});

describe('each handler, on each attempt, gets what is stored', () => {
  const meddling = { accept: (given: object) => (spoil(given), true) };

  it.each([
    ['an earlier handler', {}],
    ['accept', meddling],
    ['tenant', { tenant: (given: object) => void spoil(given) }],
  ])('although %s changes it', async (_who, options) => {
    const rig = await start({ ...HMAC, ...options });
    const payload = event('change');
    await accepted(rig, rig.post('/hooks/acme?order=7', payload));

    expect(seen).toHaveLength(3);
    expect(seen[0]).toMatchObject({ payload, params: { account: 'acme' }, query: { order: '7' } });
    expect(seen).toEqual([seen[0], seen[0], seen[0]]);
    expect(JSON.stringify([seen, await rig.stored(payload.id)])).not.toContain('spoiled');
  });

  const at = new Date('2027-01-02T03:04:05Z');
  it.each([
    ['a new payload', (payload: any) => ({ ...payload, at })],
    ['the parsed body, changed', (payload: any) => Object.assign(payload, { at })],
  ])("although a scheme's read gives a Date in %s", async (_how, withDate) => {
    const read = ({ payload }: any) => ({ id: payload.id, type: payload.type, payload: withDate(payload) });
    const rig = await start({ scheme: trusting({ read }), secret: 'an-own-secret', ...meddling });
    const body = JSON.stringify(event('change'));
    await accepted(rig, rig.send('/hooks', { headers: { ...JSON_TYPE, 'x-acme': 'an-own-secret' }, body }));

    expect(seen[0]).toMatchObject({ typeOfAt: 'string', payload: { at: at.toISOString() }, rawBody: body });
    expect(seen).toEqual([seen[0], seen[0], seen[0]]);
  });
});

describe.each(ADAPTERS)('the query, on %s', (adapter) => {
  it('reaches the event, its functions and @Query(), is stored, and is purged', async () => {
    const rig = await start({ ...HMAC, tenant: ({ query }: WebhookEvent) => query.shop }, adapter);
    const payload = event('look');
    const query = { order: 'ö 7', tag: ['a', 'b'], shop: 'acme', author: 'ann' };
    await accepted(rig, rig.post('/hooks?order=%C3%B6+7&tag=a&tag=b&shop=acme&author=ann&api_key=k1', payload));
    await accepted(rig, rig.post('/hooks/a1?order=8', event('parts')));

    expect(seen[0].query).toEqual(query);
    expect(seen[1]).toEqual({ order: '8', account: 'a1', spread: expect.arrayContaining(['rawBody', 'query']) });
    const stored = await rig.stored(payload.id);
    expect([stored.tenant, stored.query]).toEqual(['acme', query]);
    await rig.events.purge({ ids: [stored.id] });
    expect((await rig.events.get(stored.id))!.query).toEqual({});
  });
});

describe('a batch', () => {
  const read = ({ payload }: any) => payload.map((item: any) => ({ id: item.id, type: item.type, payload: item }));
  const source = { scheme: trusting({ read }), secret: 'an-own-secret', tenant: ({ payload }: any) => payload.shop };
  const send = (rig: Rig, items: object[]) =>
    accepted(rig, rig.send('/hooks', { headers: { 'x-acme': 'an-own-secret' }, body: JSON.stringify(items) }));

  it.each([
    ['is stored too', {}, 0],
    ['is large', {}, 300_000],
    ['is turned down by accept', { accept: ({ tenant }: WebhookEvent) => tenant === 'acme' }, 0],
  ])("shows a tenant nothing of another's item that %s", async (_what, options, padding) => {
    const rig = await start({ ...source, ...options });
    const own = event('look', { shop: 'acme', padding: 'p'.repeat(padding) });
    await send(rig, [own, event('look', { shop: 'globex', email: 'boss@globex.example' })]);

    const stored = await rig.events.forTenant('acme').get((await rig.stored(own.id)).id);
    expect(stored!.rawBody.toString()).toBe(JSON.stringify(own));
    expect(seen.find(({ tenant }) => tenant === 'acme')).toMatchObject({ payload: own, rawBody: JSON.stringify(own) });
  });

  it('keeps its bytes when it is all for one tenant', async () => {
    const rig = await start(source);
    const items = [event('look', { shop: 'acme' }), event('look', { shop: 'acme' })];
    await send(rig, items);
    expect(seen.map(({ rawBody }) => rawBody)).toEqual(Array(2).fill(JSON.stringify(items)));
  });

  it('that format 1 stored whole is kept from its tenants, and open to an operator', async () => {
    const rig = await start(source);
    const items = [event('look', { shop: 'acme' }), event('look', { shop: 'acme', email: 'boss@globex.example' })];
    await send(rig, items);
    const [own, other] = [await rig.stored(items[0].id), await rig.stored(items[1].id)];
    const database = rig.host.get(DataSource);
    await database.query('UPDATE hookline_requests SET query = NULL');
    await database.query(`UPDATE hookline_events SET tenant = 'globex', tenant_key = 'other' WHERE seq = ${other.id}`);

    await rig.events.replay(own.id);
    await drainWebhooks(rig.host.app);
    expect(seen[2].rawBody).toBe(JSON.stringify(items[0]));
    expect((await rig.events.forTenant('acme').get(own.id))!.rawBody.toString()).toBe(JSON.stringify(items[0]));
    expect((await rig.events.get(own.id))!.rawBody.toString()).toBe(JSON.stringify(items));
  });
});

describe('credentials are never stored', () => {
  it("such as Feishu's verification token", async () => {
    const source = { scheme: 'feishu', verifyToken: 'feishu-token-1' };
    const rig = await start(source);
    const header = { event_id: 'feishu-1', event_type: 'im.message.receive_v1' };
    const body = JSON.stringify({ schema: '2.0', header: { ...header, token: source.verifyToken }, event: { n: 1 } });
    await accepted(rig, rig.send('/hooks', { headers: JSON_TYPE, body }));

    expect(seen[0].payload).toEqual({ schema: '2.0', header, event: { n: 1 } });
    expect(JSON.stringify(seen) + (await dump(rig.host.get(DataSource)))).not.toContain(source.verifyToken);
  });

  it("wherever the source's secret appears, however it is escaped", async () => {
    const secret = 'own/secret/0123456789';
    const rig = await start({ scheme: trusting({}), resolve: () => ({ secret }) });
    const encoded = encodeURIComponent(secret);
    const payload = event('look', { proof: secret, note: `The key is ${secret}.`, kept: 'own' });
    const url = `/hooks/${encoded}?proof=${encoded}&order=7`;
    const headers = { 'x-acme': secret, 'x-other': `Key ${secret}`, 'x-original-uri': `/hooks?${url.split('?')[1]}` };
    await accepted(rig, rig.send(url, { headers, body: JSON.stringify(payload).replaceAll('/', '\\/') }));

    expect(seen[0]).toMatchObject({ headers: { 'x-original-uri': '/hooks' }, query: { order: '7' } });
    expect(seen[0].payload).toEqual({ id: payload.id, type: 'look', note: 'The key is [redacted].', kept: 'own' });
    expect(JSON.stringify(seen) + (await dump(rig.host.get(DataSource)))).not.toContain('0123456789');
  });

  it('or a scheme names them', async () => {
    const credentials = { headers: ['X-Pass'], query: ['pass'], fields: ['meta.pass'] };
    const read = ({ payload }: any) => ({ id: payload.id, type: payload.type, payload });
    const rig = await start({ scheme: trusting({ credentials, read }), secret: 'an-own-secret' });
    const payload = event('look', { meta: { pass: 'named-3' }, amount: 'named-free' });
    const headers = { 'x-acme': 'an-own-secret', 'x-pass': 'named-1' };
    await accepted(rig, rig.send('/hooks?pass=named-2', { headers, body: JSON.stringify(payload) }));

    expect(seen[0].payload).toEqual({ ...payload, meta: {} });
    expect(JSON.stringify(seen) + (await dump(rig.host.get(DataSource)))).not.toMatch(/named-\d/);
  });

  it('while a body that only resembles the secret keeps its bytes', async () => {
    const source = { ...HMAC, secret: 'test' };
    const rig = await start(source);
    const payload = event('look', { mode: 'testing', note: 'a test' });
    await accepted(rig, rig.post('/hooks', payload, source));
    expect(seen[0]).toMatchObject({ payload, rawBody: JSON.stringify(payload) });
  });

  it("nor HTTP/2's copy of the URL", async () => {
    const module = await Test.createTestingModule({
      imports: [TypeOrmModule.forRoot(apps.database().options), WebhooksModule.forRoot({ sources: { h2: HMAC } })],
      controllers: [Hooks],
    }).compile();
    const app = module.createNestApplication(new FastifyAdapter({ http2: true }), { logger: false });
    await app.listen(0, '127.0.0.1');
    const client = connect(await app.getUrl());
    try {
      const { headers, body } = signWebhook(HMAC, { payload: event('look') });
      const stream = client.request({ ...headers, ':method': 'POST', ':path': '/hooks?token=in-the-url' }).end(body);
      expect((await once(stream.resume(), 'response'))[0][':status']).toBe(200);
      await drainWebhooks(app);
      expect((await app.get(ProcessedEventsRepository).list({ source: 'h2' })).items).toHaveLength(1);
      expect(JSON.stringify(seen) + (await dump(app.get(DataSource)))).not.toContain('in-the-url');
    } finally {
      client.destroy();
      await app.close();
    }
  });
});

describe('identity', () => {
  it("tells events of one id apart by the scheme's scope, unless the app gives the id", async () => {
    const read = ({ payload, headers }: any) => ({ id: payload.id, type: 'look', scope: headers['x-hook'], payload });
    for (const [options, count] of [
      [{}, 2],
      [{ eventId: ({ id }: WebhookEvent) => id }, 1],
    ] as const) {
      const rig = await start({ scheme: trusting({ read }), secret: 'an-own-secret', ...options });
      const payload = event('look');
      for (const hook of ['1', '2', '2']) {
        const headers = { 'x-acme': 'an-own-secret', 'x-hook': hook };
        await accepted(rig, rig.send('/hooks', { headers, body: JSON.stringify(payload) }));
      }
      expect(await rig.count(payload.id)).toBe(count);
      await rig.host.close();
    }
  });

  it("gives a handler for GitHub's pull_request every action, and no other event", async () => {
    const rig = await start({ scheme: 'github', secret: HMAC.secret });
    for (const [index, name] of ['pull_request', 'pull_request', 'pull_request_review'].entries()) {
      const body = JSON.stringify({ action: ['opened', 'closed', 'submitted'][index] });
      const signature = `sha256=${createHmac('sha256', HMAC.secret).update(body).digest('hex')}`;
      const headers = { 'x-hub-signature-256': signature, 'x-github-event': name, 'x-github-delivery': `d${index}` };
      await accepted(rig, rig.send('/hooks', { headers: { ...JSON_TYPE, ...headers }, body }));
    }
    expect(seen.map(({ type }) => type)).toEqual(['pull_request.opened', 'pull_request.closed']);
  });
});
