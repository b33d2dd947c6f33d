import { Injectable, Module } from '@nestjs/common';
import { WebhookDispatcher, WebhookHandler, type WebhookEvent } from 'nestjs-hookline';
import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { dialect, hooks, outboundOn, range, Stage, useStage } from '../storage/stage.js';
import { waitFor } from '../support/app.js';
import { hang } from '../support/partner.js';
import { bundle } from './bundle.mjs';

const HOUR_MS = 3_600_000;

describe('API instances apart from workers', () => {
  const stage = useStage();

  it('store and emit, and a worker with no HTTP server does the rest', async () => {
    const database = await stage.sharedDatabase();
    const receiver = (await stage.partner()).receiver();
    const ranOnApi: string[] = [];
    const api = await stage.start(database, {
      sends: true,
      webhooks: { worker: false },
      controllers: [hooks(({ id }) => ranOnApi.push(id), 'other')],
    });
    await api.endpoints.create({ url: receiver.url });
    await api.post({ id: 'before', type: 'order.paid' });
    await api.dispatcher.emit('note', 'from the API');
    await expect(api.drain({ timeout: '100ms' })).rejects.toThrow(
      '1 events and 1 deliveries are still due or running. This app has worker: false',
    );

    @Injectable()
    class Orders {
      constructor(private readonly dispatcher: WebhookDispatcher) {}

      @WebhookHandler('order.paid')
      paid({ id }: WebhookEvent) {
        return this.dispatcher.emit('note', id);
      }
    }
    await stage.context(await stage.connect(database), { outbound: outboundOn(database) }, { providers: [Orders] });
    await api.post({ id: 'after', type: 'order.paid' });
    await api.post({ id: 'unhandled', type: 'other' });
    await api.drain();
    expect(await api.statuses()).toEqual({ before: 'processed', after: 'processed', unhandled: 'ignored' });
    expect(receiver.data.sort()).toEqual(['after', 'before', 'from the API']);
    expect(ranOnApi).toEqual([]);
  });
});

describe('a rolling deploy', () => {
  const stage = useStage();

  it('runs the recent events that only the new version handles, and no history', async () => {
    const database = await stage.sharedDatabase();
    const old = await stage.start(database, { controllers: [hooks(undefined, 'known')] });
    for (const id of ['recent', 'history', 'discarded', 'purged']) await old.post({ id, type: 'added' });
    await old.post({ id: 'unwanted', type: 'other' });
    await old.drain();
    await old.events.discard((await old.find('discarded')).id);
    await old.events.purge({ ids: [(await old.find('purged')).id] });
    for (const [id, ageMs] of [
      ['recent', 0.9 * HOUR_MS],
      ['history', 1.1 * HOUR_MS],
    ])
      await old.dataSource.query(
        `UPDATE hookline_events SET created_at = created_at - ${ageMs} WHERE event_id = '${id}'`,
      );

    const ran: string[] = [];
    const next = await stage.start(database, { controllers: [hooks(({ id }) => ran.push(id), ['known', 'added'])] });
    await old.post({ id: 'during', type: 'added' });
    await old.close();
    await next.drain();
    expect(ran.sort()).toEqual(['during', 'recent']);
    expect(await next.statuses()).toMatchObject({
      history: 'ignored',
      discarded: 'ignored',
      purged: 'ignored',
      unwanted: 'ignored',
    });
    await next.post({ id: 'later', type: 'newest' });
    await next.drain();
    await next.close();

    // Nothing asks this one to look.
    const newest = await stage.start(database, { controllers: [hooks(undefined, 'newest')] });
    await waitFor(async () => (await newest.find('later')).status === 'processed');
  });
});

describe('workers', () => {
  const stage = useStage();

  it('start when every provider is ready, and finish before any closes', async () => {
    const database = await stage.sharedDatabase();
    const api = await stage.start(database, { webhooks: { worker: false } });
    await api.post({ id: 'e1', type: 'a' });
    const story: string[] = [];
    const providerIn = (name: string) => ({
      provide: name,
      useValue: {
        onApplicationBootstrap: () => sleep(30).then(() => story.push(`${name} ready`)),
        onModuleDestroy: () => story.push(`${name} closed`),
      },
    });
    @Injectable()
    class Slow {
      @WebhookHandler('a')
      async handle({ signal }: WebhookEvent) {
        story.push('began');
        await sleep(150, null, { signal });
        story.push('ended');
      }
    }
    @Module({ providers: [Slow, providerIn('feature')] })
    class Feature {}
    @Module({ providers: [providerIn('global')] })
    class Shared {}

    const worker = await stage.context(
      await stage.connect(database),
      {},
      { imports: [Feature, { module: Shared, global: true }], providers: [providerIn('root')] },
    );
    await waitFor(() => story.includes('began'), { interval: 2 });
    await worker.close();
    expect(story).toEqual([
      'global ready',
      'feature ready',
      'root ready',
      'began',
      'ended',
      'root closed',
      'feature closed',
      'global closed',
    ]);
    expect(await api.statuses()).toEqual({ e1: 'processed' });
  });

  it('give unfinished work back after shutdownTimeout, due at once and with no attempt spent', async () => {
    const database = await stage.sharedDatabase();
    const receiver = (await stage.partner()).receiver(hang);
    const signals: AbortSignal[] = [];
    const leaving = await stage.start(database, {
      sends: true,
      controllers: [hooks(({ signal }) => new Promise(() => signals.push(signal)))],
      source: { concurrency: 2 },
      webhooks: { shutdownTimeout: '200ms' },
    });
    await leaving.endpoints.create({ url: receiver.url });
    await leaving.dispatcher.emit('a', null);
    for (const n of range(3)) await leaving.post({ id: `e${n}`, type: 'a' });
    await receiver.received(1);
    await waitFor(() => signals.length === 2);

    const closed = leaving.close();
    await sleep(20);
    expect(signals.map(({ aborted }) => aborted)).toEqual([false, false]);
    await closed;
    expect(signals.map(({ aborted }) => aborted)).toEqual([true, true]);
    const dataSource = await stage.connect(database);
    for (const table of ['hookline_events', 'hookline_lanes'])
      expect(await dataSource.query(`SELECT lease FROM ${table} WHERE lease IS NOT NULL`)).toEqual([]);
    expect(await dataSource.query(`SELECT seq FROM hookline_events WHERE due_at <= ${Date.now() + 50}`)).toHaveLength(
      3,
    );

    receiver.release();
    const next = await stage.start(database, { sends: true });
    await next.drain();
    expect((await next.events.list()).items).toMatchObject(Array(3).fill({ status: 'processed', attemptCount: 1 }));
    expect((await next.deliveries.list()).items).toMatchObject([{ status: 'succeeded', attemptCount: 1 }]);
  });
});

describe('a process of its own', () => {
  const stage = new Stage();
  let report;

  beforeAll(async () => {
    const { options, kind } = await stage.database();
    const { file, remove } = await bundle('test/deployment/lifecycle-app.ts');
    stage.defer(remove);
    const inHonolulu = { extra: { options: '-c timezone=Pacific/Honolulu' } };
    const settings = dialect === 'postgres' && kind !== 'pglite' ? inHonolulu : {};
    // It must exit by itself.
    const { stdout } = await promisify(execFile)(
      process.execPath,
      [file, JSON.stringify({ ...options, ...settings })],
      {
        env: { ...process.env, TZ: 'Pacific/Kiritimati' },
        timeout: 55_000,
      },
    );
    report = JSON.parse(stdout);
  }, 60_000);
  afterAll(() => stage.clear());

  it('is left with no socket or timer after a failed start', () => {
    expect(report.failedStarts).toEqual(
      [/migrate is false/, /No source is configured/, /No source is configured/, /encryptionKey/].map((cause) => ({
        result: expect.stringMatching(cause),
        handles: [],
      })),
    );
  });

  it('is left with none after close, though a handler hangs and a retry is scheduled', () => {
    expect(report.closed.result.runs.map(({ id }) => id)).toContain('hangs');
    expect(report.closed.handles).toEqual([]);
  });

  it('keeps time in another zone than the database', () => {
    const { startedAt, endedAt, offsetMinutes, runs, events } = report.closed.result;
    const expectWithin = (time: number, from: number, to: number) =>
      expect(time).toBe(Math.min(Math.max(time, from), to));
    expect(offsetMinutes).toBe(-14 * 60);
    for (const { receivedAt } of runs) expectWithin(receivedAt, startedAt - 1_000, endedAt + 1_000);
    const [first, retry] = runs.filter(({ id }) => id === 'flaky');
    expectWithin(retry.at, first.at + 150, endedAt);
    const { nextAttemptAt } = events.find(({ eventId }) => eventId === 'waits');
    expectWithin(Date.parse(nextAttemptAt), startedAt + 0.75 * HOUR_MS, endedAt + 1.25 * HOUR_MS);
  });
});
