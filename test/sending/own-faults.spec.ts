import { jest } from '@jest/globals';
import net from 'node:net';
import { WebhookConfigError, type DeliveryProfile } from 'nestjs-hookline';
import { DataSource } from 'typeorm';
import { hookline } from '../cli/terminal.js';
import { waitFor } from '../support/app.js';
import { all, KEY, range, Rig, SECRET, verifies, withRestarts, type Instance } from './rig.js';

const OTHER_KEY = Buffer.alloc(32, 9).toString('base64');
const UNTRIED = { status: 'pending', attemptCount: 0, lastError: null };
/** One counted failure would end the delivery and disable its endpoint. */
const UNFORGIVING = { retrySchedule: [], disableAfter: '0s' } as const;

let rig: Rig;
beforeEach(async () => void (rig = await new Rig().open()));
afterEach(async () => {
  jest.restoreAllMocks();
  await rig.close();
});

const logged = ({ logs }: Instance, text: string) =>
  waitFor(() => logs.some(({ level, message }) => level === 'error' && message.includes(text)));

/** Waits until a worker has put the delivery off. */
const postponed = (app: Instance, messageId: string) =>
  waitFor(async () => {
    const [delivery] = (await app.deliveries.list({ messageId })).items;
    expect(+delivery!.nextAttemptAt! - +delivery!.createdAt).toBeGreaterThanOrEqual(1_000);
    return delivery!;
  });

describe('a broken profile', () => {
  it('costs no attempt and no health, holds up only its key, and is tried again', async () => {
    const tried: number[] = [];
    let isBroken = true;
    const headers = ({ body }) => {
      if (!isBroken || !body.includes('poison')) return {};
      tried.push(performance.now());
      throw new Error('No such field.');
    };
    const app = await rig.start({ outbound: { ...UNFORGIVING, profiles: { v1: { headers } } } });
    const acme = await app.customer(undefined, { profile: 'v1', concurrency: 1 });
    const { id } = await acme.emit('poison', { orderingKey: 'k' });
    await acme.emit('behind', { orderingKey: 'k' });
    await acme.emit('other');
    await acme.settled(['pending', 'pending', 'succeeded']);
    await logged(app, 'No such field.');
    await waitFor(() => tried.length > 1);
    expect(tried[1]! - tried[0]!).toBeGreaterThan(900);
    expect(await postponed(app, id)).toMatchObject(UNTRIED);
    expect(await app.endpoints.get(acme.id)).toMatchObject({ status: 'active', failureCount: 0 });

    isBroken = false;
    const [first] = await acme.settled(all(3, 'succeeded'));
    expect(acme.data).toEqual(['other', 'poison', 'behind']);
    expect((await app.deliveries.get(first!.id))!.attempts).toMatchObject([{ number: 1, statusCode: 200 }]);
  });

  it('is logged with its cause, whatever that is', async () => {
    const causes: Record<string, Partial<DeliveryProfile>> = {
      'not a promise': { body: () => Promise.reject(new Error('late')) },
      'body.total is NaN': { body: () => ({ total: NaN }) },
      'Invalid character': { headers: () => ({ 'content-type': 'text/plain\n' }) },
    };
    const profiles = Object.fromEntries(
      Object.entries(causes).map(([cause, profile]) => [cause, { headers: () => ({}), ...profile }]),
    );
    const app = await rig.start({ outbound: { ...UNFORGIVING, profiles } });
    for (const profile of Object.keys(causes)) {
      const acme = await app.customer(undefined, { profile });
      expect(await postponed(app, (await acme.emit()).id)).toMatchObject(UNTRIED);
      await logged(app, profile);
      await app.endpoints.delete(acme.id);
    }
  });

  it('does not churn through a backlog', async () => {
    const tried: number[] = [];
    const headers = () => {
      tried.push(performance.now());
      throw new Error('Broken.');
    };
    const app = await rig.start({ outbound: { profiles: { v1: { headers } } } });
    const acme = await app.customer(undefined, { profile: 'v1' });
    await acme.emitMany(range(150));
    await waitFor(() => tried.length >= 150);
    expect(tried[149]! - tried[0]!).toBeGreaterThan(1_500);
  });
});

it('a process without a free descriptor waits for one', async () => {
  const app = await rig.start({ outbound: UNFORGIVING });
  const acme = await app.customer();
  const { connect } = net;
  const shortage = jest
    .spyOn(net, 'connect')
    .mockImplementation(((...args: Parameters<typeof connect>) =>
      String(Object(args[0]).port) === new URL(acme.url).port
        ? new net.Socket().destroy(Object.assign(new Error('connect EMFILE'), { code: 'EMFILE' }))
        : connect(...args)) as never);
  expect(await postponed(app, (await acme.emit()).id)).toMatchObject(UNTRIED);
  await logged(app, 'EMFILE');
  shortage.mockRestore();
  expect(await acme.settled(['succeeded'])).toMatchObject([{ attemptCount: 1 }]);
});

it('a secret that cannot be decrypted makes its deliveries wait until it is replaced', async () => {
  const app = await rig.start({ outbound: UNFORGIVING });
  const acme = await app.customer();
  await app.dataSource.query("UPDATE hookline_endpoints SET sealed = ''");
  expect(await postponed(app, (await acme.emit()).id)).toMatchObject(UNTRIED);
  await logged(app, acme.id);
  await expect(app.endpoints.update(acme.id, { secret: SECRET })).rejects.toThrow(WebhookConfigError);
  await app.endpoints.update(acme.id, { secret: SECRET, headers: null });
  expect(verifies((await acme.received(1))[0]!, SECRET)).toBe(true);
});

withRestarts('after a restart', () => {
  it('a missing profile costs no attempt', async () => {
    const outbound = { ...UNFORGIVING, profiles: { v1: { headers: () => ({}) } } };
    const before = await rig.start({ worker: false, outbound });
    const acme = await before.customer(undefined, { profile: 'v1' });
    const { id } = await acme.emit();
    await before.close();

    const without = await rig.start({ outbound: UNFORGIVING });
    expect(await postponed(without, id)).toMatchObject(UNTRIED);
    await logged(without, "no 'v1'");
    await without.close();
    await acme.settled(['succeeded'], await rig.start({ outbound }));
  });

  it.each(['an endpoint', 'a callback'])('a key that does not open %s stops the start', async (stored) => {
    const before = await rig.start({ worker: false });
    const receiver = rig.partner.receiver();
    const target = { url: receiver.url, secret: SECRET };
    if (stored === 'an endpoint') await before.endpoints.create(target);
    await before.dispatcher.emit('a', 1, stored === 'a callback' ? { to: target } : {});
    await before.close();

    const opened = jest.spyOn(DataSource.prototype, 'initialize');
    const error = await rig.start({ outbound: { encryptionKey: OTHER_KEY } }).catch((thrown) => thrown);
    // Nest closes nothing after a provider has failed.
    await (opened.mock.contexts[0] as DataSource).destroy();
    expect(error).toBeInstanceOf(WebhookConfigError);
    expect(error.message).toMatch(/outbound.encryptionKey is not the key.*Add the earlier key/);

    await rig.start({ outbound: { encryptionKey: [OTHER_KEY, KEY] } });
    expect(verifies((await receiver.received(1))[0]!, SECRET)).toBe(true);
  });

  it('the key can be changed again after a lost one was given up', async () => {
    const before = await rig.start({ worker: false });
    await before.dispatcher.emit('a', 1, { to: { url: rig.partner.receiver().url, secret: SECRET } });
    await before.dataSource.query("UPDATE hookline_messages SET sealed = '' WHERE sealed IS NOT NULL");
    await before.customer();
    await before.close();

    const { url, options } = rig.database;
    const env = {
      DATABASE_URL: url ?? `sqlite:${String(options.database)}`,
      WEBHOOKS_ENCRYPTION_KEY: `${OTHER_KEY},${KEY}`,
    };
    expect(await hookline(['reencrypt'], { env })).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/^Re-encrypted: 1\./),
    });
  });

  it('a key that opens only some secrets is logged, and a callback without its key can be cancelled', async () => {
    const first = await rig.start({ worker: false });
    const { id } = await first.dispatcher.emit('a', 1, { to: { url: rig.partner.receiver().url, secret: SECRET } });
    await first.close();
    const second = await rig.start({ worker: false, outbound: { encryptionKey: [OTHER_KEY, KEY] } });
    await second.customer();
    await second.close();

    const app = await rig.start({ outbound: { ...UNFORGIVING, encryptionKey: OTHER_KEY } });
    await logged(app, 'Secrets that need it: 1');
    const delivery = await postponed(app, id);
    expect(await app.deliveries.get(delivery.id)).toMatchObject({ ...UNTRIED, url: null });
    expect(await app.deliveries.cancel(delivery.id)).toBe(1);
  });
});
