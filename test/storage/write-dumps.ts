import { ProcessedEventsRepository, WebhookDeliveries, WebhookDispatcher, WebhookEndpoints } from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import assert from 'node:assert/strict';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DataSource, type DataSourceOptions } from 'typeorm';
import { FORMAT_VERSION, schemaSql } from '../../src/database/migrations/index.js';
import { startApp } from '../support/app.js';
import { startPartner } from '../support/partner.js';
import { startMariaDb, startPostgres, startRedis } from '../support/servers.mjs';
import { dialectOf, rowsOf } from './contents.js';
import {
  AWKWARD_TEXT,
  DUMPED_OUTBOUND,
  DUMPED_SOURCES,
  dumpedControllers,
  ENDPOINT_SECRET,
  PADDING,
} from './dumped-app.js';

const LAST_RELEASED_FORMAT = 1;

export async function writeDumps(folder: URL) {
  assert.ok(FORMAT_VERSION > LAST_RELEASED_FORMAT, 'The dumps of a released format must not change.');
  const [postgres, mariadb, redis] = await Promise.all([
    startPostgres(),
    startMariaDb({ settings: { 'max-allowed-packet': '1M' } }),
    startRedis(),
  ]);
  const scratch = mkdtempSync(join(tmpdir(), 'hookline-dump-'));
  const databases: DataSourceOptions[] = [
    { type: 'postgres', url: postgres.url },
    { type: 'mariadb', url: mariadb.url },
    { type: 'better-sqlite3', database: join(scratch, 'dump.db') },
  ];
  for (const options of databases) {
    await fill(options, { host: '127.0.0.1', port: redis.port });
    const file = new URL(`${FORMAT_VERSION}-${dialectOf(options.type)}.sql`, folder);
    writeFileSync(file, await dump(options));
    console.log(`Wrote ${file.pathname}`);
  }
  rmSync(scratch, { recursive: true });
}

/** Leaves rows of every table and status, through the public interface. */
async function fill(options: DataSourceOptions, connection: object) {
  const partner = await startPartner();
  const { app, url, get, close } = await startApp({
    database: { options },
    controllers: dumpedControllers(() => {}),
    webhooks: { sources: DUMPED_SOURCES, outbound: { ...DUMPED_OUTBOUND, connection } },
  });
  const [events, endpoints, deliveries] = [
    get(ProcessedEventsRepository),
    get(WebhookEndpoints),
    get(WebhookDeliveries),
  ];
  const post = async (name: 'shop' | 'crm', payload: object, query = '') => {
    const signed = signWebhook(DUMPED_SOURCES[name], { payload, url: `/${name}` });
    assert.equal((await fetch(`${url}/${name}${query}`, { method: 'POST', ...signed })).status, 200);
    await drainWebhooks(app);
  };
  const idOf = async (eventId: string) => (await events.list({ eventId })).items[0].id;

  const padding = options.type === 'mariadb' ? PADDING : undefined;
  await post('shop', { id: 'processed', type: 'order.paid', tenant: 'acme', note: AWKWARD_TEXT, padding }, '?till=7');
  await post('shop', { id: 'ignored', type: 'unheard.of' });
  await post('shop', { id: 'failed', type: 'order.paid', hopeless: true });
  await post('shop', { id: 'discarded', type: 'order.paid', hopeless: true });
  await events.discard(await idOf('discarded'));
  await post('shop', { id: 'purged', type: 'order.paid' });
  await events.purge({ ids: [await idOf('purged')] });
  await post('shop', { id: 'answered', type: 'quote' });
  await post('shop', { id: 'newest', type: 'order.changed', order: 'A', version: 5 });
  await post('shop', { id: 'retrying', type: 'order.changed', order: 'A', version: 3, flaky: true });
  await post('shop', { id: 'waiting', type: 'order.changed', order: 'A', version: 6 });
  await events.pause('crm');
  await post(
    'crm',
    [1, 2].map((eventId) => ({ eventId, subscriptionType: 'contact.creation' })),
  );

  let status = 200;
  const target = partner.receiver(() => status).url;
  const emit = async (name: string, more: object = {}) => {
    const { id } = await get(WebhookDispatcher).emit('invoice.paid', { name }, { tenant: 'acme', ...more });
    await drainWebhooks(app);
    return (await deliveries.list({ messageId: id })).items[0]?.id;
  };
  const settings = { url: target, secret: ENDPOINT_SECRET, headers: { authorization: 'Bearer of the customer' } };
  const acme = await endpoints.create({ ...settings, tenant: 'acme', eventTypes: ['invoice.*'], retrySchedule: [] });
  await endpoints.disable((await endpoints.create({ ...settings, tenant: 'globex' })).id);

  await emit('succeeded', { idempotencyKey: 'once' });
  await deliveries.purge({ ids: [await emit('purged')] });
  await emit('one-off', { to: { url: target, secret: ENDPOINT_SECRET } });
  await emit('held', { tenant: 'globex' });
  await emit('unheard', { tenant: 'nobody', idempotencyKey: 'once' });
  status = 500;
  await emit('failed');
  await endpoints.update(acme.id, { retrySchedule: null });
  await deliveries.cancel(await emit('cancelled'));
  await emit('retrying', { orderingKey: 'A' });
  await emit('waiting', { orderingKey: 'A' });

  await close();
  partner.close();
}

/** Keeps the padding from filling the dump. */
function hexLiteral(bytes: Buffer): string {
  const literal = `X'${bytes.toString('hex')}'`;
  const run = /x{1000,}/.exec(bytes.toString('latin1'));
  if (!run) return literal;
  const around = [bytes.subarray(0, run.index), bytes.subarray(run.index + run[0].length)].map(hexLiteral);
  return `CONCAT(${around[0]}, REPEAT(X'78', ${run[0].length}), ${around[1]})`;
}

async function dump(options: DataSourceOptions) {
  const dialect = dialectOf(options.type);
  const dataSource = await new DataSource(options).initialize();
  const literal = (column: string, value: unknown): string => {
    if (value === null || typeof value === 'number') return String(value ?? 'NULL');
    if (Buffer.isBuffer(value) && /^(body|payload)$/.test(column))
      return dialect === 'postgres' ? `'\\x${value.toString('hex')}'` : hexLiteral(value);
    const text = String(value).replaceAll("'", "''");
    return `'${dialect === 'mysql' ? text.replaceAll('\\', '\\\\') : text}'`;
  };

  const statements = [...schemaSql(options.type), 'DELETE FROM hookline_meta'];
  for (const [table, rows] of Object.entries(await rowsOf(dataSource))) {
    assert.ok(rows.length > 0, `${table} is empty.`);
    const values = rows.map(
      (row) =>
        `(${Object.entries(row)
          .map((cell) => literal(...cell))
          .join(', ')})`,
    );
    statements.push(`INSERT INTO ${table} (${Object.keys(rows[0]).join(', ')}) VALUES\n${values.join(',\n')}`);
    if (dialect === 'postgres' && 'seq' in rows[0])
      statements.push(`SELECT setval(pg_get_serial_sequence('${table}', 'seq'), MAX(seq)) FROM ${table}`);
  }
  await dataSource.destroy();
  return `-- Format ${FORMAT_VERSION}, dumped at ${new Date().toISOString()}\n${statements.join(';\n\n')};\n`;
}
