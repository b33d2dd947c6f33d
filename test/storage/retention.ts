import { PermanentWebhookError, type SourceOptions } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { setTimeout as sleep } from 'node:timers/promises';
import { waitFor } from '../support/app.js';
import { rowsOf, storedText } from './contents.js';
import { hooks, range, Stage, type Instance } from './stage.js';

const stage = new Stage();
const DAY_MS = 86_400_000;

const controllers = [
  hooks(
    ({ type, payload }) => {
      if (type === 'hopeless') throw new PermanentWebhookError(`Cannot book ${payload.note}.`);
      if (type === 'flaky') throw new Error(`Cannot book ${payload.note} yet.`);
    },
    ['fine', 'hopeless', 'flaky'],
  ),
];

/** HubSpot sends many events in one request. */
const BATCHING = {
  scheme: 'hubspot',
  secret: 'a secret',
  publicUrl: 'https://app.example',
  eventId: ({ payload }) => payload.id,
  eventType: ({ payload }) => payload.type,
  tenant: ({ payload }) => payload.tenant,
  retrySchedule: ['1h'],
} satisfies SourceOptions;

async function postBatch(app: Instance, payload: object[], url = '/hooks') {
  const signed = signWebhook(BATCHING, { payload, url, headers: { 'x-note': 'in a header' } });
  expect((await fetch(app.url + url, { method: 'POST', ...signed })).status).toBe(200);
}

const age = (app: Instance, ms: number, which = '1 = 1') =>
  app.dataSource.query(`UPDATE hookline_events SET created_at = created_at - ${ms} WHERE ${which}`);

describe('retention', () => {
  afterEach(() => stage.clear());

  it('removes processed and ignored events after 45 days, in as many batches as it takes, and never open ones', async () => {
    const database = await stage.sharedDatabase();
    const first = await stage.start(database, { controllers, source: BATCHING });
    await postBatch(
      first,
      range(520).map((n) => ({ id: `old-${n}`, type: 'fine', note: 'expired' })),
    );
    await postBatch(first, [{ id: 'ignored', type: 'other', note: 'expired' }]);
    await postBatch(
      first,
      ['fine', 'hopeless', 'flaky'].map((type) => ({ id: type, type })),
    );
    await postBatch(first, [{ id: 'recent', type: 'fine' }]);
    await first.drain();
    await age(first, 44 * DAY_MS);
    await age(first, 2 * DAY_MS, "event_id <> 'recent'");
    await first.close();

    const app = await stage.start(database, { controllers, source: BATCHING });
    await waitFor(
      async () => expect(await app.statuses()).toEqual({ hopeless: 'failed', flaky: 'pending', recent: 'processed' }),
      { interval: 100 },
    );
    expect(await storedText(app.dataSource)).not.toContain('expired');
    expect((await rowsOf(app.dataSource)).hookline_requests).toHaveLength(2);
    expect((await app.find('hopeless')).rawBody.toString()).toContain('"flaky"');
  });

  it("is done by one instance at a time, by a worker's setting, and frees the event's id", async () => {
    const database = await stage.sharedDatabase();
    const app = await stage.start(database, { controllers, source: { retention: '100ms' } });
    await app.post({ id: 'e0', type: 'fine' });
    await waitFor(async () => expect(await app.statuses()).toEqual({}));
    const lendDuty = (untilMs: number) =>
      app.dataSource.query(
        `UPDATE hookline_meta SET value = 'another', expires_at = ${untilMs} WHERE name = 'pruning'`,
      );

    await stage.start(database, { controllers, source: { retention: '45d' }, webhooks: { worker: false } });
    await lendDuty(Date.now() + DAY_MS);
    await app.post({ id: 'e0', type: 'fine' });
    await sleep(450);
    expect(await app.statuses()).toEqual({ e0: 'processed' });
    // As if the other instance had died.
    await lendDuty(0);
    await waitFor(async () => expect(await app.statuses()).toEqual({}));
  });
});

describe('purge', () => {
  afterEach(() => stage.clear());

  it('erases all that came from outside, by tenant, id or time, and keeps dedupe keys', async () => {
    const app = await stage.start(await stage.database(), {
      controllers,
      source: { tenant: ({ payload }) => payload.tenant, retrySchedule: ['1h'] },
    });
    const post = (id: string, type: string, tenant: string, mark: string) =>
      app.post(
        { id, type, tenant, note: `${mark}-body` },
        { path: `/hooks/${mark}-path`, headers: { 'x-note': `${mark}-header` } },
      );
    const marks = async () => [...new Set((await storedText(app.dataSource)).match(/\w+-(body|path|header)/g))].sort();
    const all = (...names: string[]) => names.flatMap((name) => [`${name}-body`, `${name}-header`, `${name}-path`]);

    for (const type of ['fine', 'hopeless', 'flaky', 'other']) await post(type, type, 'acme', 'acme');
    for (const id of ['named', 'old', 'young']) await post(id, 'fine', 'ACME', id);
    await app.drain();
    await age(app, DAY_MS, "event_id = 'old'");
    expect(await marks()).toEqual(all('acme', 'named', 'old', 'young'));

    expect(await app.events.purge({ tenant: 'acme' })).toBe(4);
    expect(await marks()).toEqual(all('named', 'old', 'young'));
    expect(await app.events.purge({ ids: [(await app.find('named')).id] })).toBe(1);
    expect(await app.events.purge({ before: new Date(Date.now() - DAY_MS / 2) })).toBe(1);
    expect(await marks()).toEqual(all('young'));

    for (const type of ['fine', 'hopeless', 'flaky', 'other'])
      expect(await post(type, type, 'acme', 'again')).toBe(200);
    await app.drain({ includeScheduled: true });
    expect(await marks()).toEqual(all('young'));
    expect(await app.find('flaky')).toMatchObject({ status: 'failed', purged: true, payload: null, attemptCount: 1 });
    await expect(app.events.replay((await app.find('fine')).id)).rejects.toThrow(/was purged/);
    await expect(app.events.purge({})).rejects.toThrow(/needs at least one/);
    await expect(app.events.purge({ tenant: undefined })).rejects.toThrow(/tenant must be/);
  });

  it("takes one tenant out of a shared request, and the other's pending event still runs", async () => {
    const seen: unknown[] = [];
    const app = await stage.start(await stage.database(), {
      controllers: [hooks(({ payload, params }) => seen.push([payload.note, params.account]))],
      source: BATCHING,
    });
    await app.events.pause('shop');
    await postBatch(
      app,
      ['acme', 'globex'].map((tenant) => ({ id: tenant, type: 'fine', tenant, note: `${tenant}-body` })),
      '/hooks/shared-path',
    );

    expect(await app.events.forTenant('acme').purge()).toBe(1);
    expect(await storedText(app.dataSource)).not.toMatch(/acme-body|in a header/);
    await app.events.resume('shop');
    await app.drain();
    expect(seen).toEqual([['globex-body', 'shared-path']]);
    await app.events.purge({ tenant: 'globex' });
    expect(await storedText(app.dataSource)).not.toMatch(/globex-body|shared-path/);
  });

  it('is not undone by a handler that fails afterwards', async () => {
    let fail: (() => void) | undefined;
    const app = await stage.start(await stage.database(), {
      controllers: [hooks(({ payload }) => new Promise((_, reject) => (fail = () => reject(new Error(payload.note)))))],
    });
    await app.post({ id: 'e1', type: 'fine', note: 'private' });
    await waitFor(() => fail !== undefined);
    await app.events.purge({ ids: [(await app.find('e1')).id] });
    fail!();
    await app.drain();
    expect(await storedText(app.dataSource)).not.toContain('private');
  });
});
