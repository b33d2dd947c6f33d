import { createHash, randomBytes } from 'node:crypto';
import type { WebhookEvent } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { waitFor } from '../support/app.js';
import { databaseKind } from '../support/database.js';
import { hooks, outboundOn, useStage, type Instance } from './stage.js';

const MIB = 1024 * 1024;
const GITHUB = { scheme: 'github', secret: 'a-github-secret' } as const;
const stage = useStage();

const textOf = (bytes: number) => randomBytes(bytes / 2).toString('hex');
const digest = (content: string | Uint8Array) => createHash('sha256').update(content).digest('hex');
const countParts = async ({ dataSource }: Instance) =>
  Number((await dataSource.query('SELECT COUNT(*) AS total FROM hookline_body_parts'))[0].total);

// MariaDB's default packet of 16 MiB is the one that real bodies outgrow. MySQL shares the code, and has 64 MiB.
(databaseKind === 'mariadb' ? describe : describe.skip)('a body that is too large for one statement', () => {
  async function post(app: Instance, payload: string, type: string, id: string) {
    const request = signWebhook(GITHUB, { payload, id, type: 'push', headers: { 'content-type': type } });
    expect((await fetch(`${app.url}/hooks`, { method: 'POST', ...request })).status).toBe(200);
  }

  it.each([
    ['9 MiB of JSON', 9, 'application/json'],
    ['20 MiB of JSON', 20, 'application/json'],
    ['a form of 9 MiB, whose payload is stored apart', 9, 'application/x-www-form-urlencoded'],
  ])('is received, read back whole and purged: %s', async (_what, size, type) => {
    const seen: string[][] = [];
    const handle = ({ payload, rawBody, attempt }: WebhookEvent) => {
      seen.push([digest(payload.text), digest(rawBody)]);
      if (attempt === 1) throw new Error('Not yet.');
    };
    const app = await stage.start(await stage.database(), { source: GITHUB, controllers: [hooks(handle)] });
    const text = textOf(size * MIB);
    const json = JSON.stringify({ text });
    const body = type.endsWith('json') ? json : `payload=${encodeURIComponent(json)}`;
    await post(app, body, type, 'large');
    const parts = await countParts(app);
    await post(app, body, type, 'large');
    await app.drain({ includeScheduled: true, timeout: '25s' });

    const stored = await app.find('large');
    seen.push([digest((stored.payload as any).text), digest(stored.rawBody)]);
    expect(seen).toEqual(Array(3).fill([digest(text), digest(body)]));
    expect([parts > 0, await countParts(app)]).toEqual([true, parts]);
    await app.events.purge({ ids: [stored.id] });
    expect(await countParts(app)).toBe(0);
  });

  it('is sent whole by another instance, and purged', async () => {
    const database = await stage.database();
    const outbound = { ...outboundOn(database), payloadLimit: 16 * MIB };
    const api = await stage.start(database, { webhooks: { outbound, worker: false } });
    const receiver = (await stage.partner()).receiver();
    await api.endpoints.create({ url: receiver.url });
    const text = textOf(9 * MIB);
    await api.dataSource.transaction((manager) => api.dispatcher.emit('large', text, { manager }));
    await stage.start(database, { webhooks: { outbound } });

    const [{ data }] = await receiver.received(1);
    const [{ id }] = (await api.deliveries.list()).items;
    const stored = (await api.deliveries.get(id))!.payload as { data: string };
    expect([digest(data), digest(stored.data)]).toEqual([digest(text), digest(text)]);
    await api.deliveries.purge({ ids: [id] });
    expect(await countParts(api)).toBe(0);
  });

  it('goes with its retention, in both directions', async () => {
    const database = await stage.database();
    const outbound = { ...outboundOn(database), payloadLimit: 16 * MIB, retention: '100ms' };
    const api = await stage.start(database, { source: GITHUB, webhooks: { outbound, worker: false } });
    await api.endpoints.create({ url: (await stage.partner()).receiver().url });
    await api.dispatcher.emit('large', textOf(9 * MIB));
    await post(api, JSON.stringify({ text: textOf(9 * MIB) }), 'application/json', 'large');
    expect(await countParts(api)).toBe(6);

    await stage.start(database, { source: { ...GITHUB, retention: '100ms' }, webhooks: { outbound } });
    await waitFor(async () => expect(await countParts(api)).toBe(0));
  });
});
