import { WebhookInputError, WebhookStorageError } from 'nestjs-hookline';
import { FakeWebhookDispatcher } from 'nestjs-hookline/testing';
import { range, Rig, type Instance } from './rig.js';

const rig = new Rig();
let app: Instance;

beforeAll(async () => {
  await rig.open();
  app = await rig.start();
});
afterAll(() => rig.close());

/** Data that keeps the process busy for 10 ms when it is serialised. */
const slow = (value: unknown, onSerialised = () => {}) => ({
  toJSON() {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
    onSerialised();
    return value;
  },
});

it('refuses a call of too many bytes without serialising the rest', async () => {
  const acme = await app.customer();
  const text = 'x'.repeat(16_384);
  for (const dispatcher of [app.dispatcher, new FakeWebhookDispatcher()]) {
    let serialised = 0;
    const events = Array(100_000).fill({ type: 'a', data: { toJSON: () => (serialised++, text) } });
    const refused = dispatcher.emitMany(events, { tenant: acme.tenant });
    await expect(refused).rejects.toThrow(WebhookInputError);
    await expect(refused).rejects.toThrow('64 MiB');
    expect(serialised).toBeLessThan(4_100);
  }
  expect(await acme.list()).toEqual([]);
});

it('refuses a call that fans out to too many deliveries, and not its neighbour', async () => {
  const [acme, neighbour] = [await app.customer(), await app.customer()];
  for (let added = 0; added < 50; added++) await app.endpoints.create({ tenant: acme.tenant, url: acme.url });
  const refused = acme.emitMany(range(10_000));
  await Promise.all([
    expect(refused).rejects.toThrow(`${rig.database.kind === 'sqlite' ? 100_000 : 500_000} deliveries`),
    neighbour.emit(),
  ]);
  expect(await acme.list()).toEqual([]);
  await neighbour.received(1);
});

it('refuses emits while too many bytes wait, and takes them again afterwards', async () => {
  const data = 'x'.repeat(1_000_000);
  const results = await Promise.allSettled(range(300).map(() => app.dispatcher.emit('unheard', data)));
  const refused = results.filter((result) => result.status === 'rejected');
  expect(refused).toHaveLength(31);
  expect(refused[0]!.reason).toBeInstanceOf(WebhookStorageError);
  expect(refused[0]!.reason.message).toContain('256 MiB');
  await app.dispatcher.emit('unheard', data);
});

it('lets the process work while a long call is serialised', async () => {
  let [serialised, longestRun] = [0, 0];
  const timer = setInterval(() => (serialised = 0), 1);
  const data = slow(1, () => (longestRun = Math.max(longestRun, ++serialised)));
  await app.dispatcher.emitMany(Array(30).fill({ type: 'unheard', data })).finally(() => clearInterval(timer));
  expect(longestRun).toBeLessThan(10);
});

it('keeps a long call ahead of later ones with its ordering key', async () => {
  const acme = await app.customer();
  const key = { orderingKey: 'k' };
  const items = range(10).map((n) => slow(n));
  const calls = [
    acme.emitMany(items, key),
    acme.emit(10, key),
    acme.emitMany([...items, NaN], key),
    acme.emit(11, key),
  ];
  items.length = 0;
  expect((await Promise.allSettled(calls)).map(({ status }) => status === 'rejected')).toEqual([
    false,
    false,
    true,
    false,
  ]);
  await acme.received(12);
  expect(acme.data).toEqual(range(12));
});
