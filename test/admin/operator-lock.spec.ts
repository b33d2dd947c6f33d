import { WebhookStateError } from 'nestjs-hookline';
import { DataSource } from 'typeorm';
import { createTestDatabase, type TestDatabase } from '../support/database.js';
import { startPartner, type Partner } from '../support/partner.js';
import { OPERATOR, startRig, tenant, type Rig } from './rig.js';

let database: TestDatabase;
let partner: Partner;
let rig: Rig;
let tenants = 0;

beforeAll(async () => {
  [database, partner] = await Promise.all([createTestDatabase(), startPartner()]);
  rig = await startRig(database);
});
afterAll(async () => {
  await rig.close();
  partner.close();
  await database.drop();
});

/** Nothing is emitted for these tenants, so nothing is sent to this URL. */
const URL = 'http://localhost/hooks/in';

async function customer(url = URL) {
  const name = `tenant-${++tenants}`;
  const owner = tenant(name);
  const { id } = await rig.endpoints.create({ tenant: name, url });
  const path = `/endpoints/${id}`;
  const status = async (line: string, body?: object) => (await rig.call(owner, line, body)).status;
  return { name, owner, id, path, status };
}

describe('an endpoint that an operator disabled', () => {
  it('cannot be enabled, deleted or moved by its tenant until an operator enables it', async () => {
    const { owner, path, status } = await customer();
    await rig.call(OPERATOR, `POST ${path}/disable`, { reason: 'Abuse.' });
    expect(await status(`POST ${path}/disable`, { reason: 'Mine now.' })).toBe(200);
    expect((await rig.call(owner, `POST ${path}/enable`)).body).toMatchObject({
      statusCode: 403,
      message: expect.stringContaining('only an operator can enable it'),
    });
    expect(await status(`DELETE ${path}`)).toBe(403);
    expect(await status(`PATCH ${path}`, { url: 'http://localhost/other' })).toBe(403);
    expect(await status(`PATCH ${path}`, { url: URL, description: 'Still mine.' })).toBe(200);
    expect((await rig.call(owner, `POST ${path}/rotate-secret`)).body).toMatchObject({
      url: URL,
      status: 'disabled',
      disabledBy: 'operator',
      disabledReason: 'Abuse.',
    });

    expect((await rig.call(OPERATOR, `POST ${path}/enable`)).body).toMatchObject({
      status: 'active',
      disabledBy: null,
    });
    expect([await status('POST /endpoints', { url: URL }), await status(`DELETE ${path}`)]).toEqual([201, 204]);
  });

  it('keeps its URL from that tenant in any spelling, and from nobody else', async () => {
    const { name, id, status } = await customer();
    const other = await rig.endpoints.create({ tenant: name, url: 'http://localhost/hooks/out' });
    const twin = await rig.endpoints.create({ tenant: name, url: URL });
    await status(`POST /endpoints/${twin.id}/disable`);
    await rig.endpoints.disable(id);

    for (const url of [
      URL,
      'HTTP://LOCALHOST.:80/hooks/x/../in#top',
      'https://localhost//Hooks/%69n/',
      `${URL}?again=1`,
    ]) {
      const statuses = [
        await status('POST /endpoints', { url }),
        await status(`PATCH /endpoints/${other.id}`, { url }),
      ];
      expect([url, statuses]).toEqual([url, [403, 403]]);
    }
    expect(await status(`POST /endpoints/${twin.id}/enable`)).toBe(403);
    expect(await status('POST /endpoints', { url: `${URL}/2` })).toBe(201);
    expect((await rig.call(tenant('stranger'), 'POST /endpoints', { url: URL })).status).toBe(201);
    expect((await rig.call(OPERATOR, 'POST /endpoints', { url: URL, tenant: name })).status).toBe(201);
    await rig.endpoints.delete(id);
    expect(await status('POST /endpoints', { url: URL })).toBe(201);
  });

  it('binds forTenant() as it does the portal', async () => {
    const { name, id } = await customer();
    const confined = rig.endpoints.forTenant(name);
    await rig.endpoints.disable(id);
    await expect(confined.enable(id)).rejects.toThrow(WebhookStateError);
    await expect(confined.delete(id)).rejects.toThrow(WebhookStateError);
    await expect(confined.create({ url: URL })).rejects.toThrow(WebhookStateError);
  });
});

describe('a tenant enables an endpoint', () => {
  it('that it disabled itself, unless an operator has disabled it too', async () => {
    const { name, id, path, status } = await customer();
    expect(await rig.endpoints.forTenant(name).disable(id)).toMatchObject({ disabledBy: 'tenant' });
    expect(await status(`POST ${path}/enable`)).toBe(200);
    await status(`POST ${path}/disable`);
    await rig.call(OPERATOR, `POST ${path}/disable`);
    expect(await status(`POST ${path}/enable`)).toBe(403);
  });

  it('that the module disabled', async () => {
    const { name, id, path, status } = await customer(partner.receiver(({ number }) => (number > 1 ? 200 : 410)).url);
    await rig.dispatcher.emit('a', 1, { tenant: name });
    await rig.drain();
    expect(await rig.endpoints.get(id)).toMatchObject({ status: 'disabled', disabledBy: 'system' });
    expect(await status(`POST ${path}/enable`)).toBe(200);
  });

  it.each([false, true])('that an instance of format 1 disabled, after an operator once had: %s', async (hadLock) => {
    const { id, path, status } = await customer();
    if (hadLock) await rig.endpoints.disable(id);
    await rig
      .get(DataSource)
      .query(`UPDATE hookline_endpoints SET status = 'disabled', disabled_at = 1700000000000 WHERE id = '${id}'`);
    expect(await rig.endpoints.get(id)).toMatchObject({ status: 'disabled', disabledBy: null });
    expect(await status(`POST ${path}/enable`)).toBe(200);
  });
});
