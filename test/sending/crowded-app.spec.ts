import { build } from 'esbuild';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import http from 'node:http';
import { fileURLToPath } from 'node:url';
import { createTestDatabase } from '../support/database.js';
import { waitFor } from '../support/wait-for.js';
import { closedPort, listen, stopServers } from './network.js';
import { KEY, range, SECRET } from './rig.js';

const ENDPOINTS = 60;
const EVENTS = 10;
const CALLBACKS = 700;
const DELIVERIES = ENDPOINTS * EVENTS + CALLBACKS;
const PATIENCE = { timeout: 60_000, interval: 200 };

const cleanUps: (() => unknown)[] = [stopServers];
afterAll(async () => {
  for (const cleanUp of cleanUps.reverse()) await cleanUp();
});

/** Gives a function that makes one call at a time to the app. */
async function startAppWithDescriptors(descriptors: number) {
  const outfile = fileURLToPath(new URL(`../../node_modules/.cache/crowded-app-${process.pid}.mjs`, import.meta.url));
  const entryPoints = [fileURLToPath(new URL('crowded-app.mjs', import.meta.url))];
  await build({ entryPoints, outfile, bundle: true, packages: 'external', platform: 'node', format: 'esm' });
  const database = await createTestDatabase();
  const outbound = {
    encryptionKey: KEY,
    // A single instance needs no queue.
    connection: { host: '127.0.0.1', port: await closedPort() },
    allowHttp: true,
    allowNetworks: ['127.0.0.0/8'],
    retrySchedule: [],
    timeout: '5m',
  };
  const command = [process.execPath, outfile, JSON.stringify({ database: database.options, outbound })];
  const child = spawn('sh', ['-c', `ulimit -n ${descriptors} && exec "$@"`, 'sh', ...command], {
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  });
  const exited = once(child, 'exit');
  cleanUps.push(
    () => Promise.all([rm(outfile), database.drop()]),
    () => (child.kill(), exited),
  );
  await once(child, 'message');
  return async <Result>(name: string, ...args: unknown[]) => {
    child.send({ name, args });
    const [{ result }] = await once(child, 'message');
    return result as Result;
  };
}

it('an app under ulimit -n 1024 keeps its descriptors and spends no attempts on more requests than that', async () => {
  const requests: string[] = [];
  let held: http.ServerResponse[] | undefined = [];
  const port = await listen(
    http.createServer({ keepAliveTimeout: 60_000 }, ({ headers }, response) => {
      requests.push(`${headers.host} ${String(headers['webhook-id'])}`);
      if (held) held.push(response);
      else response.end();
    }),
  );
  // Every name under localhost is loopback, so one server plays all the origins.
  const url = (name: string) => `http://${name}.localhost:${port}/`;
  const call = await startAppWithDescriptors(1_024);

  await call(
    'emit',
    range(ENDPOINTS).map((index) => url(`endpoint-${index}`)),
    [
      ...range(EVENTS).map((data) => ({ type: 'a', data })),
      ...range(CALLBACKS).map((data) => ({ type: 'a', data, to: { url: url(`callback-${data}`), secret: SECRET } })),
    ],
  );
  await waitFor(async () => expect(String(await call('errors'))).toMatch(/ulimit -n/), PATIENCE);
  expect(await call('countFreeDescriptors')).toBeGreaterThan(350);

  for (const response of held) response.end();
  held = undefined;
  await waitFor(async () => expect(await call('deliveries', { status: 'pending' })).toHaveLength(0), PATIENCE);
  expect(await call('deliveries', {})).toEqual(Array(DELIVERIES).fill('succeeded after 1'));
  expect([requests.length, new Set(requests).size]).toEqual([DELIVERIES, DELIVERIES]);
  expect(await call('countFreeDescriptors')).toBeGreaterThan(350);
}, 150_000);
