import { jest } from '@jest/globals';
import { WebhookInputError } from 'nestjs-hookline';
import { DataSource } from 'typeorm';
import { verifies } from '../sending/rig.js';
import { createTestDatabase, type TestDatabase } from '../support/database.js';
import { startPartner, type Partner } from '../support/partner.js';
import { OPERATOR, startRig, tenant, type Rig } from './rig.js';

const OWNER = tenant('acme');

let database: TestDatabase;
let partner: Partner;
let rig: Rig;

beforeAll(async () => {
  [database, partner] = await Promise.all([createTestDatabase(), startPartner()]);
  rig = await startRig(database, { admin: { maxEndpoints: 100 } });
});
afterEach(() => void jest.restoreAllMocks());
afterAll(async () => {
  await rig.close();
  partner.close();
  await database.drop();
});

describe('an imported secret', () => {
  it.each(['whsec_not-base64!', 'whsec_abcde', 'seven!!', 'x'])('%s is for the app, not the portal', async (secret) => {
    const receiver = partner.receiver();
    const { url } = receiver;
    const { id } = await rig.endpoints.forTenant('acme').create({ url, secret });
    await rig.endpoints.update(id, { secret });
    await rig.endpoints.rotateSecret(id, { secret, overlap: '0s' });
    expect((await rig.call(OPERATOR, `PATCH /endpoints/${id}`, { secret })).status).toBe(200);
    await rig.endpoints.ping(id);
    await rig.dispatcher.emit('a', 1, { to: { url, secret } });
    expect((await receiver.received(2)).map((request) => verifies(request, btoa(secret)))).toEqual([true, true]);

    for (const [line, body] of [
      ['POST /endpoints', { url, secret }],
      [`PATCH /endpoints/${id}`, { secret }],
      [`POST /endpoints/${id}/rotate-secret`, { secret }],
    ] as const) {
      expect((await rig.call(OWNER, line, body)).body).toMatchObject({
        statusCode: 400,
        message: expect.stringContaining('8 to 512'),
      });
      expect((await rig.call(OWNER, line, { ...body, secret: 'long enough!' })).status).toBeLessThan(300);
    }
  });

  it.each(['', ' ', 'whsec_', 'whpk_abcdefgh', 'line\nbreak'])('%j is for nobody', async (secret) => {
    await expect(rig.endpoints.create({ url: partner.receiver().url, secret })).rejects.toThrow(WebhookInputError);
  });
});

/** Plays a database that fails once the next write to an endpoint has committed. */
function failAfterCommit(what: 'every read' | 'the confirmation') {
  const runners = Object.getPrototypeOf(rig.get(DataSource).createQueryRunner());
  const { query } = runners;
  const state = { writer: undefined as unknown, committed: false };
  jest.spyOn(runners, 'query').mockImplementation(async function (this: unknown, text: any, ...rest) {
    if (state.committed && what === 'every read' && /^\s*SELECT/.test(text)) throw new Error('Connection lost.');
    const result = await query.call(this, text, ...rest);
    if (/(INSERT INTO|UPDATE) \S*hookline_endpoints/.test(text)) state.writer = this;
    if (text !== 'COMMIT' || this !== state.writer) return result;
    state.committed = true;
    if (what === 'the confirmation') throw new Error('Connection lost.');
    return result;
  });
  return state;
}

describe.each(['every read', 'the confirmation'] as const)('when %s fails after the commit', (what) => {
  const secret = `whsec_${btoa('a secret of its own')}`;

  it.each(['create', 'rotate', 'update'] as const)('%s still gives the secret that is in use', async (action) => {
    const receiver = partner.receiver();
    const { id } = await rig.endpoints.create({ tenant: 'acme', url: receiver.url });
    const fault = failAfterCommit(what);
    const { status, body } = await {
      create: () => rig.call(OWNER, 'POST /endpoints', { url: receiver.url }),
      rotate: () => rig.call(OWNER, `POST /endpoints/${id}/rotate-secret`, { overlap: '0s' }),
      update: () => rig.call(OWNER, `PATCH /endpoints/${id}`, { secret }),
    }[action]();
    jest.restoreAllMocks();
    expect([fault.committed, status]).toEqual([true, action === 'create' ? 201 : 200]);
    await rig.endpoints.ping(body.id);
    expect(verifies((await receiver.received(1))[0]!, body.secret ?? secret)).toBe(true);
  });
});
