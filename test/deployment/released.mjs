// A rolling deploy from the released commit to the work tree, under traffic, on PostgreSQL and MariaDB.
// The commit must be in the clone's history.
import assert from 'node:assert/strict';
import { execFileSync, fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { Webhook } from 'standardwebhooks';
import { DataSource } from 'typeorm';
import { ROOT } from '../../.ci/commands.mjs';
import { startMariaDb, startPostgres, startRedis } from '../support/servers.mjs';
import { bundle } from './bundle.mjs';

const RELEASED = '1d99745';
const APP = 'test/deployment/released-app.ts';
const secret = `whsec_${Buffer.alloc(24, 3).toString('base64')}`;
const webhook = new Webhook(secret);

async function buildBoth() {
  const folder = mkdtempSync(join(tmpdir(), 'hookline-released-'));
  process.once('exit', () => rmSync(folder, { recursive: true }));
  const archive = execFileSync('git', ['archive', RELEASED, 'src', 'tsconfig.json'], { cwd: ROOT, maxBuffer: 2 ** 28 });
  execFileSync('tar', ['-x'], { cwd: folder, input: archive });
  const builds = { released: await bundle(APP, join(folder, 'src')), current: await bundle(APP) };
  for (const { remove } of Object.values(builds)) process.once('exit', remove);
  return builds;
}

async function until(what, isTrue) {
  for (const deadline = Date.now() + 60_000; !(await isTrue()); await sleep(50))
    assert.ok(Date.now() < deadline, `Timed out: ${what}`);
}

async function post({ url }, id) {
  const [body, now] = [JSON.stringify({ id, type: 'order.paid' }), new Date()];
  const headers = {
    'content-type': 'application/json',
    'webhook-id': id,
    'webhook-timestamp': String(Math.floor(now / 1000)),
    'webhook-signature': webhook.sign(id, now, body),
  };
  const response = await fetch(`${url}/hooks`, { method: 'POST', headers, body });
  assert.equal(response.status, 200, await response.text());
}

async function deploy(builds, options, connection) {
  const dataSource = await new DataSource(options).initialize();
  await dataSource.query('CREATE TABLE effects (id varchar(20), version varchar(20))');
  const format = async () =>
    String((await dataSource.query("SELECT value FROM hookline_meta WHERE name = 'format'"))[0].value);
  const [posted, delivered] = [[], []];
  const customer = createServer(async (request, response) => {
    delivered.push(webhook.verify(await text(request), request.headers).data);
    response.end();
  }).listen(0, '127.0.0.1');
  await once(customer, 'listening');

  async function start(version, more) {
    const settings = JSON.stringify({ version, options, connection, secret, ...more });
    const child = fork(builds[version].file, [settings]);
    process.once('exit', () => child.kill('SIGKILL'));
    const exited = once(child, 'exit');
    const [url] = await Promise.race([once(child, 'message'), exited]);
    assert.equal(typeof url, 'string', `The ${version} instance did not start.`);
    return { url, stop: () => (child.disconnect(), exited) };
  }

  /** Each instance gets new events, and the next one gets each again. Gives the versions that handled them. */
  async function traffic(instances, meanwhile) {
    const first = posted.length;
    let isOver = false;
    void Promise.allSettled([meanwhile]).then(() => (isOver = true));
    for (let n = first; !isOver || n < first + 40; n++) {
      posted.push(`e${n}`);
      for (const turn of [n, n + 1]) await post(instances[turn % instances.length], `e${n}`);
    }
    await until('every event is delivered', () => new Set(delivered).size === posted.length);
    const effects = await dataSource.query('SELECT id, version FROM effects');
    assert.deepEqual(effects.map(({ id }) => id).sort(), posted.toSorted());
    assert.deepEqual(delivered.toSorted(), posted.toSorted());
    const ids = new Set(posted.slice(first));
    return [...new Set(effects.filter(({ id }) => ids.has(id)).map(({ version }) => version))].sort();
  }

  const old = await start('released', { worker: true, subscriber: `http://127.0.0.1:${customer.address().port}` });
  assert.equal(await format(), '1');
  const upgrading = start('current', { worker: false });
  await traffic([old], upgrading);
  const api = await upgrading;
  assert.notEqual(await format(), '1');
  assert.deepEqual(await traffic([old, api]), ['released']);

  const worker = await start('current', { worker: true });
  assert.deepEqual(await traffic([old, worker]), ['current', 'released']);
  await old.stop();
  const restarted = await start('released', { worker: false });
  assert.deepEqual(await traffic([restarted]), ['current']);

  await Promise.all([api, worker, restarted].map(({ stop }) => stop()));
  await dataSource.destroy();
  customer.close();
  console.log(`${options.type}: ${posted.length} events were each handled once and delivered once.`);
}

// Each instance adds one.
process.setMaxListeners(20);
const builds = await buildBoth();
const redis = await startRedis();
for (const [type, startServer] of Object.entries({ postgres: startPostgres, mariadb: startMariaDb })) {
  const server = await startServer({ fsync: false });
  await deploy(builds, { type, url: server.url }, { host: '127.0.0.1', port: redis.port });
  await server.stop();
}
