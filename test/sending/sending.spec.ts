import { jest } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { createHmac } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  WebhookInputError,
  WebhookNotFoundError,
  WebhookStateError,
  type DeliveryProfile,
  WebhookDispatcher,
} from 'nestjs-hookline';
import type { EntityManager } from 'typeorm';
import { waitFor } from '../support/app.js';
import { onRealServer } from '../support/database.js';
import { hang, startPartner, type Reply } from '../support/partner.js';
import { closedPort, mockDns, pem } from './network.js';
import { all, range, Rig, SECRET, sorted, verifies, type Instance } from './rig.js';

const profiles: Record<string, DeliveryProfile> = {
  legacy: {
    body: ({ type, data }) => `event=${type}&n=${data}`,
    headers: ({ body, secret }) => ({
      'Content-Type': 'application/x-www-form-urlencoded',
      'X-Legacy-Signature': createHmac('sha256', secret).update(body).digest('hex'),
    }),
  },
};
const ambient = new AsyncLocalStorage<EntityManager>();
const rig = new Rig();
let a: Instance;
let b: Instance;

beforeAll(async () => {
  await rig.open();
  [a, b] = await rig.startWorkers({
    transactions: {
      run: (work) => a.dataSource.transaction((manager) => ambient.run(manager, work)),
      current: () => ambient.getStore() as EntityManager,
    },
    outbound: { profiles, tls: { ca: pem('ca.pem'), cert: pem('client.pem'), key: pem('client.key') } },
  });
});
afterEach(() => void jest.restoreAllMocks());
afterAll(async () => {
  await rig.close();
  expect(a.logs.filter(({ message }) => /Could not |unreachable/.test(message))).toEqual([]);
});

/** Answers with these statuses in turn, and then with 200. */
const inTurn =
  (...statuses: number[]): Reply =>
  ({ number }) =>
    statuses[number - 1] ?? 200;
const askingToWait =
  (status: number, value: string): Reply =>
  ({ number, response }) =>
    number > 1 ? 200 : response.writeHead(status, { 'retry-after': value }).end();
const refusal = (cause: RegExp) => ({ name: 'WebhookInputError', message: expect.stringMatching(cause) });

describe('the request', () => {
  it('follows Standard Webhooks, and is recorded', async () => {
    const acme = await a.customer(({ response }) => response.end('thanks \0 😀'));
    const succeeded = rig.hear('delivery.succeeded', acme.id);
    const data = { text: 'nul \0, emoji 😀, half \ud83d', nested: [1, null] };
    const { id, deliveries } = await acme.emit(data, {}, b);
    const delivery = await acme.attempted(1);

    const [request] = acme.requests;
    expect([deliveries, acme.requests.length]).toEqual([1, 1]);
    expect(verifies(request!, acme.secret)).toBe(true);
    expect(verifies(request!, SECRET)).toBe(false);
    expect(request!.headers).toMatchObject({ 'webhook-id': id, 'content-type': 'application/json' });
    const payload = { type: 'thing.happened', timestamp: expect.stringMatching(/^\d{4}-.*Z$/), data };
    expect(JSON.parse(request!.body.toString())).toEqual(payload);
    expect(delivery).toMatchObject({
      messageId: id,
      endpointId: acme.id,
      status: 'succeeded',
      url: acme.url,
      payload,
      nextAttemptAt: null,
    });
    expect(delivery.attempts).toEqual([
      {
        number: 1,
        startedAt: expect.any(Date),
        durationMs: expect.any(Number),
        statusCode: 200,
        response: 'thanks \0 😀',
        errorCode: null,
        error: null,
      },
    ]);
    await waitFor(() => expect(succeeded).toMatchObject([{ id: delivery.id, messageId: id, tenant: acme.tenant }]));
  });

  it('has the same bytes and id ten minutes later, with a fresh timestamp', async () => {
    const acme = await a.customer(inTurn(500));
    await acme.emit({ at: new Date() });
    const { id } = await acme.attempted(1);
    const now = Date.now.bind(Date);
    jest.spyOn(Date, 'now').mockImplementation(() => now() + 600_000);
    await b.deliveries.replay(id);
    const [first, second] = await acme.received(2);
    expect([second!.body, second!.headers['webhook-id']]).toEqual([first!.body, first!.headers['webhook-id']]);
    expect(
      Number(second!.headers['webhook-timestamp']) - Number(first!.headers['webhook-timestamp']),
    ).toBeGreaterThanOrEqual(600);
    expect(verifies(second!, acme.secret)).toBe(true);
  });

  it("carries a profile's body and headers beside the standard ones", async () => {
    const acme = await a.customer(undefined, { profile: 'legacy' });
    await acme.emit(7);
    const [request] = await acme.received(1);
    expect(request!.body.toString()).toBe('event=thing.happened&n=7');
    expect(request!.headers).toMatchObject({
      'content-type': 'application/x-www-form-urlencoded',
      'x-legacy-signature': createHmac('sha256', acme.secret).update(request!.body).digest('hex'),
    });
    expect(verifies(request!, acme.secret)).toBe(true);
  });

  it('goes over TLS with the custom CA and the client certificate', async () => {
    const secure = await startPartner({
      cert: pem('server.pem'),
      key: pem('server.key'),
      ca: pem('ca.pem'),
      requestCert: true,
    });
    const acme = await a.customer(undefined, { url: secure.receiver().url });
    await acme.emit();
    await acme.settled(['succeeded']).finally(secure.close);
  });
});

describe('endpoints', () => {
  it('go through their life cycle, and never show a secret again', async () => {
    const { id, tenant, url, secret, ...acme } = await a.customer(undefined, {
      description: 'CRM',
      headers: { 'X-Key': 'hunter2' },
      rateLimit: 5,
    });
    const shown = await b.endpoints.get(id);
    expect(shown).toMatchObject({
      id,
      tenant,
      url,
      status: 'active',
      eventTypes: ['*'],
      concurrency: 10,
      headerNames: ['x-key'],
    });
    const stored = await a.dataSource.query('SELECT * FROM hookline_endpoints');
    expect(JSON.stringify(stored)).toContain('CRM');
    for (const text of ['hunter2', secret.slice(6)]) expect(JSON.stringify([shown, stored])).not.toContain(text);

    expect(await b.endpoints.update(id, { rateLimit: null, timeout: '3s' })).toEqual({
      ...shown,
      rateLimit: null,
      timeout: '3s',
    });
    await b.endpoints.disable(id);
    await acme.emit();
    await a.endpoints.delete(id);
    const [cancelled] = await acme.settled(['cancelled']);
    expect(await b.endpoints.get(id)).toBeNull();
    expect(await acme.emit()).toMatchObject({ deliveries: 0 });
    await expect(b.endpoints.enable(id)).rejects.toThrow(WebhookNotFoundError);
    await expect(b.deliveries.replay(cancelled!.id)).rejects.toThrow(/deleted/);
    expect(await b.deliveries.replayMany({ endpointId: id, status: 'cancelled' })).toBe(0);
  });

  it('get the types they subscribe to, once each, and a ping whatever they subscribe to', async () => {
    const acme = await a.customer(undefined, { eventTypes: ['invoice.*', 'invoice.paid', 'a_b%'] });
    const { tenant } = acme;
    const reach = async (...types: string[]) =>
      (
        await b.dispatcher.emitMany(
          types.map((type) => ({ type, data: type })),
          { tenant },
        )
      ).map((each) => each.deliveries);
    expect(await reach('invoice.paid', 'invoice.a.b', 'a_b%', 'invoice', 'Invoice.paid', 'axb%')).toEqual([
      1, 1, 1, 0, 0, 0,
    ]);
    await a.endpoints.update(acme.id, { eventTypes: ['order.sent'] });
    expect(await reach('invoice.paid', 'order.sent')).toEqual([0, 1]);
    expect((await a.endpoints.list({ tenant, type: 'order.sent' })).items).toHaveLength(1);
    expect((await a.endpoints.list({ tenant, type: 'invoice.paid' })).items).toHaveLength(0);
    await b.endpoints.ping(acme.id);
    expect((await acme.settled(all(5, 'succeeded'))).at(-1)).toMatchObject({ type: 'webhook.ping', tenant });
  });

  it.each<[object, RegExp]>([
    [{ url: undefined }, /URL is not valid/],
    [{ url: 'https://10.0.0.1/' }, /private or reserved/],
    [{ url: 'https://inner.test/' }, /private or reserved/],
    [{ url: 'https://me:hunter2@partner.test/' }, /user name or password/],
    [{ headers: { 'Webhook-Id': 'hunter2' } }, /reserved/],
    [{ secret: 'whsk_hunter2' }, /secret must be/],
    [{ eventTypes: ['*.paid'] }, /eventTypes must be/],
    [{ events: ['a'] }, /events is not known/],
    [{ profile: 'toString' }, /has legacy/],
    [{ concurrency: 0 }, /concurrency must be/],
    [{ timeout: 10 }, /with a unit/],
    [{ tenant: undefined }, /non-empty string/],
  ])('refuse %j', async (settings, cause) => {
    mockDns({ 'inner.test': ['10.0.0.1'] });
    const error = await a.customer(undefined, settings).catch((thrown) => thrown);
    expect(error).toMatchObject(refusal(cause));
    expect(error.message).not.toContain('hunter2');
  });

  it('sign with both secrets during the overlap, pending retries too', async () => {
    const acme = await a.customer(inTurn(500), { secret: SECRET });
    await acme.emit();
    const pending = await acme.attempted(1);
    const second = (await b.endpoints.rotateSecret(acme.id)).secret;
    await a.deliveries.replay(pending.id);
    await acme.received(2);
    const third = (await b.endpoints.rotateSecret(acme.id, { overlap: '50ms' })).secret;
    await sleep(60);
    await acme.emit();
    expect(
      (await acme.received(3)).map((request) => [SECRET, second, third].map((secret) => verifies(request, secret))),
    ).toEqual([
      [true, false, false],
      [true, true, false],
      [false, false, true],
    ]);
  });

  it('sign with the text of an imported secret that is not base64', async () => {
    const acme = await a.customer(undefined, { secret: 'my old secret!' });
    await acme.emit();
    expect(verifies((await acme.received(1))[0]!, btoa('my old secret!'))).toBe(true);
  });

  it('apply a change to the next attempt, even from a backlog that another instance has read', async () => {
    const acme = await a.customer(hang, { concurrency: 1 });
    const moved = rig.partner.receiver();
    await acme.emitMany(range(5));
    await acme.received(1);
    await b.endpoints.update(acme.id, { url: moved.url, headers: { authorization: 'Bearer new' }, secret: SECRET });
    acme.release();
    await acme.settled(all(5, 'succeeded'));
    expect([acme.data, moved.data]).toEqual([[0], [1, 2, 3, 4]]);
    expect(
      moved.requests.every((request) => request.headers.authorization === 'Bearer new' && verifies(request, SECRET)),
    ).toBe(true);
  });

  it('are not disabled by a late 410 from the URL they had before', async () => {
    const acme = await a.customer(hang, { retrySchedule: ['10ms'] });
    const disabled = rig.hear('endpoint.disabled', acme.id);
    await acme.emit();
    await acme.received(1);
    await b.endpoints.update(acme.id, { url: rig.partner.receiver().url });
    acme.release(410);
    await acme.settled(['succeeded']);
    expect(disabled).toEqual([]);
  });

  it('do not sit out the pause of a rate limit that was lifted', async () => {
    const acme = await a.customer(hang, { rateLimit: 0.001 });
    await acme.emitMany(range(3));
    await acme.received(1);
    await b.endpoints.update(acme.id, { rateLimit: null });
    acme.release();
    await acme.settled(all(3, 'succeeded'));
  });
});

describe('emit', () => {
  const circular: Record<string, unknown> = {};
  circular.self = circular;

  it.each<[string, unknown, object, RegExp]>([
    ['a', circular, {}, /cannot be serialised.*circular/],
    ['a', { n: 1n }, {}, /BigInt/],
    ['a', undefined, {}, /Pass null/],
    ['a', Promise.resolve(1), {}, /Await it/],
    ['a', 'é'.repeat(2 ** 19), {}, /over the limit of 1048576/],
    ['a.*', 1, {}, /type must be/],
    ['a', 1, { orderingKey: 5 }, /orderingKey must be/],
    ['a', 1, { idempotencykey: 'k' }, /not an option/],
    ['a', 1, { to: undefined }, /to must be an object/],
    ['a', 1, { to: { url: 'https://192.168.0.1', secret: SECRET } }, /private or reserved/],
    ['a', 1, { to: { url: 'https://partner.test' } }, /to.secret must be/],
  ])('refuses bad event %#, and stores none of its batch', async (type, data, options, cause) => {
    const acme = await a.customer();
    const events = [
      { type: 'fine', data: 1 },
      { type, data, ...options },
    ];
    await expect(a.dispatcher.emitMany(events, { tenant: acme.tenant })).rejects.toMatchObject(refusal(cause));
    expect(await acme.list()).toEqual([]);
  });

  it('refuses a misspelt or empty tenant', async () => {
    await expect(a.dispatcher.emitMany([{ type: 'a', data: 1 }], { tenantId: 'acme' } as object)).rejects.toThrow(
      /tenantId/,
    );
    for (const tenant of [undefined, null, '', 0])
      await expect(a.dispatcher.emit('a', 1, { tenant } as object)).rejects.toThrow(WebhookInputError);
  });

  it('delivers bodies just under the limit', async () => {
    const acme = await a.customer();
    const text = 'x'.repeat(2 ** 20 - 100);
    await acme.emit(text, {}, b);
    expect((await acme.received(1))[0]!.data === text).toBe(true);
  });

  it('sends once for an idempotency key, from any instance, for each tenant', async () => {
    const [acme, other] = [await a.customer(), await a.customer()];
    const results = await Promise.all(range(20).map((n) => acme.emit(n, { idempotencyKey: 'key' }, n % 2 ? a : b)));
    expect(results).toEqual(Array(20).fill({ id: results[0]!.id, deliveries: 1 }));
    for (const idempotencyKey of ['KEY', 'key ']) await acme.emit(0, { idempotencyKey });
    await other.emitMany([1, 2], { idempotencyKey: 'key' });
    await acme.settled(all(3, 'succeeded'));
    await other.settled(['succeeded']);
    expect([acme.requests.length, other.data]).toEqual([3, [1]]);
  });

  it('sends a one-off callback to its target alone, retries it, and keeps its secret encrypted', async () => {
    const acme = await a.customer();
    const callback = rig.partner.receiver(inTurn(500, 410));
    const { id } = await acme.emit('done', {
      to: { url: callback.url, secret: SECRET, headers: { 'x-key': 'hunter2' } },
    });
    const read = async () => (await b.deliveries.list({ messageId: id })).items;
    await waitFor(async () =>
      expect(await read()).toMatchObject([{ endpointId: null, status: 'pending', attemptCount: 1 }]),
    );
    await b.deliveries.replay((await read())[0]!.id);
    await waitFor(async () => expect(await read()).toMatchObject([{ status: 'failed', lastStatusCode: 410 }]));
    expect(await b.deliveries.replayMany({ messageId: id })).toBe(1);
    const requests = await callback.received(3);
    expect(requests.every((request) => verifies(request, SECRET) && request.headers['x-key'] === 'hunter2')).toBe(true);
    expect(await acme.list()).toEqual([]);
    expect(JSON.stringify(await a.dataSource.query('SELECT sealed FROM hookline_messages'))).not.toMatch(
      /hunter2|whsec/,
    );
  });

  it('stores the body of a fan-out once', async () => {
    // More lanes than an instance keeps for itself, except on the embedded database, where creating them is slow.
    const count = rig.database.kind === 'pglite' ? 30 : 300;
    const acme = await a.customer();
    await Promise.all(range(count - 1).map(() => a.endpoints.create({ url: acme.url, tenant: acme.tenant })));
    const bodies = async () =>
      Number((await a.dataSource.query('SELECT COUNT(body) AS n FROM hookline_messages'))[0].n);
    const before = await bodies();
    expect(await acme.emit()).toMatchObject({ deliveries: count });
    expect(await bodies()).toBe(before + 1);
    await acme.received(count);
    await waitFor(async () =>
      expect((await a.deliveries.list({ tenant: acme.tenant, status: 'succeeded', limit: 500 })).items).toHaveLength(
        count,
      ),
    );
    expect(acme.requests).toHaveLength(count);
  });

  it('commits and rolls back with the caller, its savepoints and an ambient transaction', async () => {
    const acme = await a.customer();
    const emit = (data: string, manager?: EntityManager) =>
      a.dispatcher.emit('a', data, { tenant: acme.tenant, manager, idempotencyKey: data });
    const rolledBack = (on: Pick<EntityManager, 'transaction'>, work: (manager: EntityManager) => Promise<unknown>) =>
      expect(on.transaction((manager) => work(manager).then(() => Promise.reject(new Error('undo'))))).rejects.toThrow(
        'undo',
      );

    await rolledBack(a.dataSource, (manager) => emit('again', manager));
    await rolledBack(a.dataSource, (manager) => manager.transaction((inner) => emit('released, then undone', inner)));
    await rolledBack(a.dataSource, (manager) => ambient.run(manager, () => emit('ambient, undone')));
    await a.dataSource.transaction(async (manager) => {
      await rolledBack(manager, (inner) => emit('savepoint, undone', inner));
      await manager.transaction((inner) => emit('savepoint', inner));
      expect(await emit('again', manager)).toEqual(await emit('again', manager));
      await ambient.run(manager, () => emit('ambient'));
      await sleep(100);
      expect(acme.requests).toEqual([]);
    });
    await emit('no transaction', a.dataSource.manager);
    await acme.settled(all(4, 'succeeded'));
    expect(acme.data.sort()).toEqual(['again', 'ambient', 'no transaction', 'savepoint']);
    const ended = await a.dataSource.transaction(async (manager) => manager);
    if (rig.database.kind !== 'sqlite') await expect(emit('late', ended)).rejects.toThrow(/transaction has ended/);
  });

  onRealServer('beside an open transaction', () => {
    it('holds up only the emit that shares its idempotency key', async () => {
      const acme = await a.customer();
      const [first, second] = await a.dataSource.transaction(async (manager) => {
        const inside = await a.dispatcher.emit('a', 'inside', { tenant: acme.tenant, manager, idempotencyKey: 'k' });
        const [blocked, neighbour] = [acme.emit('blocked', { idempotencyKey: 'k' }), acme.emit('neighbour')];
        await neighbour;
        await acme.received(1);
        return [inside, blocked];
      });
      expect(await second).toEqual(first);
      await acme.settled(all(2, 'succeeded'));
      expect(acme.data).toEqual(['neighbour', 'inside']);
    });
  });

  it('checks a typed catalogue', async () => {
    const { tenant } = await a.customer();
    interface Events {
      'invoice.paid': { total: number };
      'user.left': null;
    }
    const typed = a.app.get<WebhookDispatcher<Events>>(WebhookDispatcher).forTenant(tenant);
    expect(await typed.emit('invoice.paid', { total: 1 })).toMatchObject({ deliveries: 1 });
    // The type check fails if one of these compiles.
    void (() => [
      // @ts-expect-error an unknown type
      typed.emit('invoice.payed', { total: 1 }),
      // @ts-expect-error the wrong data
      typed.emit('invoice.paid', { total: '1' }),
      // @ts-expect-error another type's data
      typed.emitMany([{ type: 'invoice.paid', data: null }]),
    ]);
  });
});

describe('tenants', () => {
  it('differ by case, accents and spaces, and from no tenant', async () => {
    const tenants = ['acme', 'ACME', 'äcme', 'acme ', '0'];
    const customers = await Promise.all(tenants.map((tenant) => a.customer(undefined, { tenant })));
    const nobody = rig.partner.receiver();
    await a.endpoints.create({ url: nobody.url });
    for (const tenant of tenants)
      expect(await b.dispatcher.forTenant(tenant).emit('a', tenant)).toMatchObject({ deliveries: 1 });
    expect(await b.dispatcher.emit('a', 'nobody')).toMatchObject({ deliveries: 1 });
    for (const customer of customers) {
      const deliveries = await customer.settled(['succeeded']);
      expect(customer.data).toEqual([customer.tenant]);
      expect((await a.endpoints.forTenant(customer.tenant).list()).items).toMatchObject([{ id: customer.id }]);
      expect((await a.deliveries.forTenant(customer.tenant).list()).items).toEqual(deliveries);
    }
    expect(await nobody.received(1)).toMatchObject([{ data: 'nobody' }]);
  });

  it("cannot see or touch another's records", async () => {
    const victim = await a.customer(() => 500, { tenant: 'globex' });
    const { id: messageId } = await victim.emit();
    const before = await victim.attempted(1);
    const [endpoints, deliveries] = [a.endpoints.forTenant('GLOBEX'), a.deliveries.forTenant('GLOBEX')];
    expect([await endpoints.get(victim.id), await deliveries.get(before.id)]).toEqual([null, null]);
    for (const method of ['delete', 'disable', 'enable', 'rotateSecret', 'ping'] as const) {
      await expect(endpoints[method](victim.id)).rejects.toThrow(WebhookNotFoundError);
    }
    await expect(endpoints.update(victim.id, { description: 'x' })).rejects.toThrow(WebhookNotFoundError);
    for (const method of ['replay', 'cancel'] as const)
      await expect(deliveries[method](before.id)).rejects.toThrow(WebhookNotFoundError);
    const ids = [before.id, messageId];
    for (const filter of [{ ids }, { messageId }, { endpointId: victim.id }, {}]) {
      expect((await deliveries.list(filter)).items).toEqual([]);
      expect([await deliveries.replayMany({ ...filter, status: 'pending' }), await deliveries.cancel(filter)]).toEqual([
        0, 0,
      ]);
    }
    expect(await deliveries.purge({ ids })).toBe(0);
    await expect(deliveries.list({ tenant: 'globex' })).rejects.toThrow(WebhookInputError);
    await expect(a.dispatcher.forTenant('GLOBEX').emit('a', 1, { tenant: 'globex' })).rejects.toThrow(
      WebhookInputError,
    );
    expect(() => endpoints.forTenant('globex')).toThrow(WebhookInputError);
    expect(() => a.deliveries.forTenant(undefined as never)).toThrow(WebhookInputError);
    expect(await a.deliveries.get(before.id)).toEqual(before);
  });
});

describe('isolation', () => {
  it('keeps to an endpoint’s concurrency across instances, and waiting costs no attempt', async () => {
    const acme = await a.customer(hang, { concurrency: 3 });
    await Promise.all(range(60).map((n) => acme.emit(n, {}, n % 2 ? a : b)));
    await acme.received(3);
    acme.reply = () => sleep(3, 200);
    for (const { response } of acme.requests) response.end();
    const deliveries = await acme.settled(all(60, 'succeeded'));
    expect([acme.mostOpen, sorted(acme.data)]).toEqual([3, range(60)]);
    expect(deliveries.filter(({ attemptCount }) => attemptCount !== 1)).toEqual([]);
  });

  it('keeps to a rate limit across instances, also when events come one by one', async () => {
    const acme = await a.customer(undefined, { rateLimit: 20 });
    const began = performance.now();
    for (const n of range(4)) await acme.emit(n, {}, n % 2 ? a : b).then(() => acme.received(n + 1));
    await Promise.all([acme.emitMany(range(4), {}, a), acme.emitMany(range(4), {}, b)]);
    const deliveries = await acme.settled(all(12, 'succeeded'));
    expect(acme.requests.filter(({ at }, index) => at - began < index * 45)).toEqual([]);
    expect(deliveries.filter(({ attemptCount }) => attemptCount !== 1)).toEqual([]);
  });

  it('serves a healthy endpoint while others hang on a backlog, and an endpoint while one of its requests hangs', async () => {
    const dead = await a.customer(hang, { timeout: '5m' });
    await Promise.all(range(29).map(() => a.endpoints.create({ url: dead.url, tenant: dead.tenant, timeout: '5m' })));
    await dead.emitMany(range(20));
    await dead.received(300);
    const healthy = await a.customer(({ number }) => (number === 1 ? undefined : 200), { timeout: '5m' });
    await healthy.emit();
    await healthy.received(1);
    await healthy.emitMany(range(30), {}, b);
    await healthy.settled(['pending', ...all(30, 'succeeded')]);
    expect(dead.requests).toHaveLength(300);
    expect(await a.deliveries.cancel({ tenant: dead.tenant })).toBe(600);
    for (const receiver of [dead, healthy]) receiver.release();
  });

  it('probes a failing endpoint one request at a time, and recovers by itself', async () => {
    const acme = await a.customer(() => 500, { retrySchedule: ['400ms', '400ms', '400ms'] });
    const [failing, recovered] = [rig.hear('endpoint.failing', acme.id), rig.hear('endpoint.recovered', acme.id)];
    const began = performance.now();
    await acme.emitMany(range(100));
    await acme.received(10);
    await sleep(600);
    // Ten slots, four of them refilled before the fifth failure, and then a probe every 250 ms at most.
    expect(acme.requests.length).toBeLessThanOrEqual(14 + (performance.now() - began) / 250);
    acme.release();
    await acme.settled(all(100, 'succeeded'));
    expect([failing.length, recovered.length]).toEqual([1, 1]);
    await waitFor(async () =>
      expect(await a.endpoints.get(acme.id)).toMatchObject({ failureCount: 0, failingSince: null }),
    );
  });
});

describe('order', () => {
  it('holds for each key through retries, from both instances', async () => {
    const seen = new Set<number>();
    const accepted: number[] = [];
    const acme = await a.customer(
      ({ data }) => (data % 4 === 0 && !seen.has(data) ? seen.add(data) && 500 : accepted.push(data) && 200),
      { retrySchedule: ['20ms'] },
    );
    for (const n of range(45)) await acme.emit(n, { orderingKey: ['k', 'K', 'k '][n % 3] }, n % 2 ? a : b);
    await acme.settled(all(45, 'succeeded'));
    for (const key of range(3))
      expect(accepted.filter((n) => n % 3 === key)).toEqual(range(45).filter((n) => n % 3 === key));
  });

  it('holds up no other key, endpoint or unkeyed event behind a long line', async () => {
    const acme = await a.customer(({ data }) => (data === 0 ? 500 : 200));
    await acme.emitMany(range(1_500), { orderingKey: 'stuck' });
    const sibling = await a.customer(undefined, { tenant: acme.tenant });
    await acme.emit('same key', { orderingKey: 'stuck' });
    await acme.emit('other key', { orderingKey: 'other' });
    await acme.emit('no key');
    await Promise.all([acme.received(3), sibling.received(3)]);
    expect(acme.data.sort()).toEqual([0, 'no key', 'other key']);
  });

  it('lets a key go on after failed or cancel, and puts a replay next in line', async () => {
    const acme = await a.customer(({ number }) => (number === 1 ? 500 : undefined), { retrySchedule: [] });
    await acme.emitMany(range(4), { orderingKey: 'k' });
    await acme.received(2);
    const [failed, , third] = await acme.settled(['failed', ...all(3, 'pending')]);
    await b.deliveries.replay(failed!.id);
    await b.deliveries.cancel(third!.id);
    acme.release();
    await acme.settled(['succeeded', 'succeeded', 'cancelled', 'succeeded']);
    expect([acme.data, acme.mostOpen]).toEqual([[0, 1, 0, 3], 1]);
  });

  it('survives disable and enable, and moves on when the head is cancelled', async () => {
    const acme = await a.customer(({ data }) => (data === 0 ? 500 : 200));
    await acme.emitMany([0, 1, 2], { orderingKey: 'k' });
    const head = await acme.attempted(1);
    await b.endpoints.disable(acme.id);
    await acme.emitMany([3, 4], { orderingKey: 'k' });
    await b.endpoints.enable(acme.id);
    await acme.attempted(2);
    await b.deliveries.cancel(head.id);
    await acme.settled(['cancelled', ...all(4, 'succeeded')]);
    expect(acme.data).toEqual([0, 0, 1, 2, 3, 4]);
  });
});

describe('answers', () => {
  it('lead to five attempts on the default schedule, then failed, a log line and an event', async () => {
    const acme = await a.customer(() => 500);
    const [retrying, failed] = [rig.hear('delivery.retrying', acme.id), rig.hear('delivery.failed', acme.id)];
    await acme.emit();
    for (const [index, waitMs] of [30_000, 300_000, 1_800_000, 7_200_000].entries()) {
      const { id, nextAttemptAt, attempts } = await acme.attempted(index + 1);
      await waitFor(() => retrying.length > index);
      const { retryInMs } = retrying[index]!;
      expect(Math.abs(retryInMs / waitMs - 1)).toBeLessThanOrEqual(0.2);
      expect(Math.abs(+nextAttemptAt! - +attempts[index]!.startedAt - retryInMs)).toBeLessThan(10_000);
      await b.deliveries.replay(id);
    }
    const last = await acme.attempted(5);
    expect(last).toMatchObject({
      status: 'failed',
      lastStatusCode: 500,
      lastError: 'The endpoint answered 500.',
      nextAttemptAt: null,
    });
    await waitFor(() => expect(failed).toMatchObject([{ id: last.id, attempt: 5 }]));
    expect(a.logs).toContainEqual({ level: 'error', message: expect.stringContaining(last.messageId) });

    acme.release();
    await b.deliveries.replay(last.id);
    expect(await acme.attempted(6)).toMatchObject({ status: 'succeeded', lastError: null });
  });

  it('410 disables the endpoint, and everything is held until enable', async () => {
    const acme = await a.customer(inTurn(500, 410));
    const disabled = rig.hear('endpoint.disabled', acme.id);
    await acme.emit('retrying');
    await acme.attempted(1);
    await acme.emit('gone');
    await acme.settled(all(2, 'held'));
    expect(await acme.emit('later', {}, b)).toMatchObject({ deliveries: 1 });
    const [held] = await acme.settled(all(3, 'held'));
    expect(await b.endpoints.get(acme.id)).toMatchObject({
      status: 'disabled',
      disabledAt: expect.any(Date),
      disabledReason: expect.stringContaining('410'),
    });
    await expect(a.deliveries.replay(held!.id)).rejects.toThrow(WebhookStateError);
    expect([disabled.length, acme.requests.length]).toEqual([1, 2]);

    expect(await b.endpoints.enable(acme.id)).toMatchObject({
      status: 'active',
      disabledAt: null,
      disabledReason: null,
    });
    await acme.settled(all(3, 'succeeded'));
  });

  it('an attempt in flight when its endpoint is disabled is recorded, and nothing more starts', async () => {
    const acme = await a.customer(hang, { concurrency: 2 });
    await acme.emitMany(range(4));
    const requests = await acme.received(2);
    await b.endpoints.disable(acme.id, 'Unpaid');
    for (const { data, response } of requests) response.writeHead(data === 0 ? 200 : 500).end();
    await waitFor(async () =>
      expect((await acme.list()).map(({ attemptCount }) => attemptCount)).toEqual([1, 1, 0, 0]),
    );
    await acme.settled(['succeeded', ...all(3, 'held')]);
    expect(acme.requests).toHaveLength(2);
  });

  it('429 and 502 to 504 pause the whole endpoint, which then gets one request, not a burst', async () => {
    const pausedFor = async (status: number, value: string) => {
      const acme = await a.customer(askingToWait(status, value));
      await acme.emit();
      await acme.attempted(1);
      acme.reply = () => sleep(50, 200);
      await acme.emitMany(range(3), {}, b);
      const [first, second, third] = await acme.received(4);
      expect(third!.at - second!.at).toBeGreaterThan(45);
      return second!.at - first!.at;
    };
    const [asked, ...unasked] = await Promise.all([
      pausedFor(429, '2'),
      ...[502, 503, 504].map((status) => pausedFor(status, 'junk')),
    ]);
    expect(asked).toBeGreaterThan(1_950);
    expect(Math.min(...unasked)).toBeGreaterThan(950);
  });

  it.each([
    ['120', 120_000],
    [new Date(Date.now() + 1_800_000).toUTCString(), 1_800_000],
    ['9'.repeat(30), 3_600_000],
    ['junk', 60_000],
  ])('Retry-After %# is honoured up to an hour', async (value, waitMs) => {
    const acme = await a.customer(askingToWait(429, value), { retrySchedule: ['1m'] });
    await acme.emit();
    const { nextAttemptAt } = await acme.attempted(1);
    expect(Math.abs((+nextAttemptAt! - Date.now()) / waitMs - 1)).toBeLessThan(0.25);
  });

  it('Retry-After adds no attempts', async () => {
    const acme = await a.customer(({ response }) => response.writeHead(503, { 'retry-after': '0' }).end(), {
      retrySchedule: ['10ms', '10ms'],
    });
    await acme.emit();
    expect(await acme.settled(['failed'])).toMatchObject([{ attemptCount: 3 }]);
  });

  it('a 2xx counts once, whether it is empty, endless or trickles', async () => {
    const acme = await a.customer(
      ({ data, response }) => {
        const flood = () => response.write('x'.repeat(16_000), (error) => error || setImmediate(flood));
        return data === 'empty' ? 204 : data === 'endless' ? flood() : response.write('x');
      },
      { timeout: '5m' },
    );
    await acme.emitMany(['empty', 'endless', 'trickles']);
    const details = await Promise.all((await acme.settled(all(3, 'succeeded'))).map(({ id }) => a.deliveries.get(id)));
    expect(details.map((each) => each!.attempts.map(({ response }) => response))).toEqual([
      [null],
      ['x'.repeat(1_024)],
      ['x'],
    ]);
    expect(acme.requests).toHaveLength(3);
  });

  it('a closed idle socket and a dead first address cost no attempt', async () => {
    mockDns({ 'two.test': ['127.0.0.2', '127.0.0.1'] });
    const acme = await a.customer();
    await a.endpoints.update(acme.id, { url: acme.url.replace('127.0.0.1', 'two.test') });
    for (const n of range(3)) {
      await acme.emit(n);
      await acme.settled(all(n + 1, 'succeeded'));
      rig.partner.server.closeIdleConnections();
    }
    expect(acme.data).toEqual(range(3));
  });

  it('every kind of failure is stored with an error the customer can act on', async () => {
    const records = { 'wrong-name.test': ['127.0.0.1'] };
    mockDns(records);
    const secure = await startPartner({ cert: pem('server.pem'), key: pem('server.key') });
    const elsewhere = rig.partner.receiver();
    const outcome = async (...customer: Parameters<Instance['customer']>) => {
      const acme = await a.customer(...customer);
      await acme.emit();
      const { status, attempts } = await acme.attempted(1);
      return `${status} ${attempts[0]!.errorCode}: ${attempts[0]!.error}`;
    };
    expect(await outcome(hang, { url: 'https://unknown.test' })).toMatch(/^pending dns: .*DNS records/);
    expect(await outcome(hang, { url: `http://127.0.0.1:${await closedPort()}` })).toMatch(
      /^pending refused: .*listens/,
    );
    expect(
      await outcome(hang, { url: secure.receiver().url.replace('127.0.0.1', 'wrong-name.test') }).finally(secure.close),
    ).toMatch(/^pending tls: .*another name/);
    expect(await outcome(hang, { timeout: '100ms' })).toMatch(/^pending timeout: .*after 100 ms/);
    expect(await outcome(({ response }) => response.destroy())).toMatch(/^pending reset: .*closed the connection/);
    expect(await outcome(({ response }) => response.writeHead(307, { location: elsewhere.url }).end())).toMatch(
      /^pending null: .*307.*not followed/,
    );
    expect(elsewhere.requests).toEqual([]);
  });
});

describe('deliveries', () => {
  it('are listed newest first, in pages, by status, type and time', async () => {
    const acme = await a.customer(({ data }) => (data === 0 ? 500 : 200), { retrySchedule: [] });
    const { tenant } = acme;
    await a.dispatcher.emitMany(
      ['a.x', 'a.y', 'b.x'].map((type, data) => ({ type, data })),
      { tenant },
    );
    const [{ createdAt } = { createdAt: new Date() }] = await acme.settled(['failed', 'succeeded', 'succeeded']);
    const types = async (filter: object) =>
      (await b.deliveries.list({ tenant, ...filter })).items.map(({ type }) => type);
    const { nextCursor } = await b.deliveries.list({ tenant, limit: 2 });
    expect([await types({ limit: 2 }), await types({ cursor: nextCursor })]).toEqual([['b.x', 'a.y'], ['a.x']]);
    expect([await types({ status: 'failed' }), await types({ type: 'a.*' }), await types({ type: 'b.x' })]).toEqual([
      ['a.x'],
      ['a.y', 'a.x'],
      ['b.x'],
    ]);
    expect([await types({ until: createdAt }), await types({ since: createdAt })]).toEqual([[], ['b.x', 'a.y', 'a.x']]);
    expect(await b.deliveries.get('nonsense')).toBeNull();
  });

  it('are cancelled and replayed in bounded batches, by endpoint, status and time', async () => {
    const acme = await a.customer();
    await a.endpoints.disable(acme.id);
    const bystander = await a.customer(undefined, { tenant: acme.tenant });
    await a.endpoints.disable(bystander.id);
    await acme.emit('old');
    await sleep(5);
    const since = new Date(+(await acme.list())[0]!.createdAt + 1);
    await acme.emitMany(range(600));
    const progress: number[] = [];
    const onProgress = (done: number) => progress.push(done);
    expect(await b.deliveries.cancel({ endpointId: acme.id }, { onProgress })).toBe(601);
    await a.endpoints.enable(acme.id);
    expect(await b.deliveries.replayMany({ endpointId: acme.id })).toBe(0);
    expect(await b.deliveries.replayMany({ endpointId: acme.id, status: 'cancelled', since }, { onProgress })).toBe(
      600,
    );
    await acme.received(600);
    await acme.settled(['cancelled', ...all(600, 'succeeded')]);
    expect([progress, sorted(acme.data)]).toEqual([[500, 601, 500, 600], range(600)]);
    await bystander.settled(all(601, 'held'));
  });

  it('refuse a bulk action whose id is undefined', async () => {
    await expect(a.deliveries.cancel({ endpointId: undefined })).rejects.toThrow(/endpointId is undefined/);
    await expect(a.deliveries.replayMany({ ids: undefined })).rejects.toThrow(/ids is undefined/);
    await expect(a.deliveries.cancel(undefined as never)).rejects.toThrow(WebhookInputError);
    await expect(a.deliveries.purge({ before: undefined })).rejects.toThrow(WebhookInputError);
  });

  it.each(['cancel', 'purge'] as const)('are not started once %s has resolved', async (action) => {
    const acme = await a.customer(hang, { concurrency: 1 });
    await acme.emitMany(range(5));
    await acme.received(1);
    expect(await b.deliveries[action]({ tenant: acme.tenant })).toBe(5);
    acme.release(500);
    await acme.emit('next');
    await acme.received(2);
    expect(acme.data).toEqual([0, 'next']);
    expect((await acme.list()).slice(0, 5).map(({ status }) => status)).toEqual(all(5, 'cancelled'));
  });

  it('lose their bodies and replies to purge, and keep their idempotency keys', async () => {
    const acme = await a.customer(({ response }) => response.end('private reply'));
    const first = await acme.emit('private', { idempotencyKey: 'k' });
    await acme.emit('kept');
    const [purged, kept] = await acme.settled(all(2, 'succeeded'));
    expect(await b.deliveries.purge({ ids: [first.id] })).toBe(1);
    expect(await a.deliveries.get(purged!.id)).toMatchObject({
      purged: true,
      payload: null,
      attempts: [{ statusCode: 200, response: null }],
    });
    expect(await a.deliveries.get(kept!.id)).toMatchObject({
      payload: { data: 'kept' },
      attempts: [{ response: 'private reply' }],
    });
    await expect(a.deliveries.replay(purged!.id)).rejects.toThrow(/purged/);
    expect(await acme.emit('again', { idempotencyKey: 'k' })).toEqual(first);
  });
});
