// A worker thread that lends embedded databases to every spec file of a Jest run, over HTTP.
// Opening one takes about a second and emptying one milliseconds, so they are reused.
import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { parentPort } from 'node:worker_threads';
import pg from 'pg';
import { EmbeddedPostgres } from '../../examples/embedded-postgres/server.mjs';

const idle = [];
const lent = new Map();

async function borrow() {
  const server = idle.pop() ?? (await EmbeddedPostgres.start());
  lent.set(server.url, server);
  return server.url;
}

async function giveBack(url) {
  const server = lent.get(url);
  lent.delete(url);
  await server.reset();
  idle.push(server);
}

const desk = createServer(async (request, response) => {
  response.setHeader('connection', 'close');
  response.end(await (request.method === 'POST' ? borrow() : giveBack(await text(request))));
});
await once(desk.listen(0, '127.0.0.1'), 'listening');

// Migrated here, or a short first spec would end while BullMQ is still loading its migrations.
async function migrateQueue(connectionString) {
  const { runMigrations } = await import('bullmq');
  // BullMQ 5 has no PostgreSQL backend.
  if (!runMigrations) return connectionString;
  const client = new pg.Client({ connectionString });
  await client.connect();
  await runMigrations(client).finally(() => client.end());
  return connectionString;
}

parentPort.postMessage({
  EMBEDDED_POOL_URL: `http://127.0.0.1:${desk.address().port}`,
  EMBEDDED_QUEUE_URL: await migrateQueue(await borrow()),
});
