import { webhookMigrations } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { readFileSync } from 'node:fs';
import { Webhook } from 'standardwebhooks';
import type { DataSource } from 'typeorm';
import { rowsOf, structureOf } from './contents.js';
import {
  AWKWARD_TEXT,
  DUMPED_OUTBOUND,
  DUMPED_SOURCES,
  dumpedControllers,
  ENDPOINT_SECRET,
  PADDING,
} from './dumped-app.js';
import { dialect, range, useStage } from './stage.js';

const AGE_MS = 2 * 3_600_000;

/** Its times are moved so that it is always two hours old: every retry is due, and nothing has expired. */
async function loadDump(dataSource: DataSource, format: number) {
  const dump = readFileSync(new URL(`../fixtures/formats/${format}-${dialect}.sql`, import.meta.url), 'utf8');
  for (const statement of dump
    .replace(/^--.*\n/, '')
    .trim()
    .split(/;\r?\n\r?\n/))
    await dataSource.query(statement);
  const shiftMs = Date.now() - AGE_MS - Date.parse(/dumped at (\S+)/.exec(dump)![1]);
  for (const [table, [row]] of Object.entries(await rowsOf(dataSource))) {
    for (const column of Object.keys(row).filter((name) => name.endsWith('_at')))
      await dataSource.query(`UPDATE ${table} SET ${column} = ${column} + ${shiftMs} WHERE ${column} > 0`);
  }
}

describe.each(range(webhookMigrations.length).map((index) => index + 1))('a dump of format %i', (format) => {
  const stage = useStage();

  it('opens with the structure that a fresh migration gives', async () => {
    const structure = async (prepare?: typeof loadDump) => {
      const dataSource = await stage.connect(await stage.database());
      await prepare?.(dataSource, format);
      await stage.context(dataSource, { worker: false });
      return structureOf(dataSource).finally(() => stage.clear());
    };
    const fresh = await structure();
    expect(fresh.length).toBeGreaterThan(100);
    expect(await structure(loadDump)).toEqual(fresh);
  });

  it('is read whole, and its pending work is finished in order', async () => {
    const database = await stage.sharedDatabase();
    await loadDump(await stage.connect(database), format);
    const receiver = (await stage.partner()).receiver();
    const ran: string[] = [];
    const controllers = dumpedControllers((handler, { source, id, stale, payload }) => {
      ran.push(`${handler} ${source === 'crm' ? payload.eventId : id}${stale ? ' stale' : ''}`);
    });
    const start = (worker: boolean) =>
      stage.start(database, {
        controllers,
        webhooks: {
          worker,
          sources: DUMPED_SOURCES,
          outbound: { ...DUMPED_OUTBOUND, connection: database.queueConnection },
        },
      });

    // No worker runs until the endpoints point at this test's server.
    const reader = await start(false);
    expect(await reader.monitor.stats()).toMatchObject({
      events: { pending: 4, processed: 4, ignored: 2, failed: 1 },
      deliveries: { pending: 2, succeeded: 3, failed: 1, cancelled: 1, held: 1 },
      endpoints: { active: 1, disabled: 1 },
    });
    expect(await reader.events.sources()).toEqual([
      { name: 'crm', paused: true },
      { name: 'shop', paused: false },
    ]);
    expect((await reader.events.list({ tenant: 'acme', type: 'order.paid' })).items).toMatchObject([
      { eventId: 'processed' },
    ]);
    expect(await reader.find('processed')).toMatchObject({ payload: { note: AWKWARD_TEXT }, attemptCount: 1 });
    expect((await reader.find('processed')).query).toEqual(format === 1 ? {} : { till: '7' });
    if (format > 1 && dialect === 'mysql')
      expect((await reader.find('processed')).payload).toHaveProperty('padding', PADDING);
    expect(await reader.find('failed')).toMatchObject({
      attempts: [{ errors: [{ handler: 'Shop.book', message: 'No such order.' }] }],
    });
    expect(await reader.find('discarded')).toMatchObject({ status: 'ignored', discarded: true });
    expect(await reader.find('purged')).toMatchObject({ purged: true, payload: null });
    const stored = await Promise.all((await reader.deliveries.list()).items.map(({ id }) => reader.deliveries.get(id)));
    expect(
      stored.reverse().map((each: any) => [each.payload?.data.name, each.status, each.attempts[0]?.statusCode]),
    ).toEqual([
      ['succeeded', 'succeeded', 200],
      [undefined, 'succeeded', 200],
      ['one-off', 'succeeded', 200],
      ['held', 'held', undefined],
      ['failed', 'failed', 500],
      ['cancelled', 'cancelled', 500],
      ['retrying', 'pending', 500],
      ['waiting', 'pending', undefined],
    ]);
    expect(stored[2]!.url).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/0$/);
    const [globex, acme] = (await reader.endpoints.list()).items;
    expect(acme).toMatchObject({ tenant: 'acme', eventTypes: ['invoice.*'], failureCount: 3 });
    for (const { id } of [acme, globex]) await reader.endpoints.update(id, { url: receiver.url });
    await reader.close();

    const app = await start(true);
    await app.drain();
    expect(ran.splice(0)).toEqual(['mail retrying stale', 'book waiting', 'mail waiting']);
    await app.events.resume('crm');
    await app.endpoints.enable(globex.id);
    await app.drain();
    expect(ran.splice(0)).toEqual(['sync 1', 'sync 2']);

    const resend = (payload: object) =>
      fetch(`${app.url}/shop`, { method: 'POST', ...signWebhook(DUMPED_SOURCES.shop, { payload }) });
    expect(await (await resend({ id: 'answered', type: 'quote' })).json()).toEqual({ price: 42 });
    await resend({ id: 'purged', type: 'order.paid' });
    await resend({ id: 'new', type: 'order.paid' });
    const emit = (name: string, options: object = {}) =>
      app.dispatcher.emit('invoice.paid', { name }, { tenant: 'acme', ...options });
    expect(await emit('repeated', { idempotencyKey: 'once' })).toEqual({ id: stored[0]!.messageId, deliveries: 1 });
    await emit('new');
    await app.drain();
    expect(ran).toEqual(['book new', 'mail new']);
    expect(receiver.data.map(({ name }) => name)).toEqual(['retrying', 'waiting', 'held', 'new']);
    for (const { body, headers } of receiver.requests) {
      expect(headers.authorization).toBe('Bearer of the customer');
      expect(new Webhook(ENDPOINT_SECRET).verify(body, headers)).toMatchObject({ type: 'invoice.paid' });
    }
    expect(await app.monitor.stats()).toMatchObject({ events: { pending: 0 }, deliveries: { pending: 0, held: 0 } });
  });
});
