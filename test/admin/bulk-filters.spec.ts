import { WebhookInputError } from 'nestjs-hookline';
import { createTestDatabase, type TestDatabase } from '../support/database.js';
import { startPartner, type Partner } from '../support/partner.js';
import { OPERATOR, startRig, type Rig } from './rig.js';

const COMMON = ['status', 'tenant', 'type', 'since', 'until', 'ids'];

let database: TestDatabase;
let partner: Partner;
let rig: Rig;

beforeAll(async () => {
  [database, partner] = await Promise.all([createTestDatabase(), startPartner()]);
  rig = await startRig(database);
  await rig.endpoints.create({ url: partner.receiver(() => 500).url });
  await rig.endpoints.disable((await rig.endpoints.create({ url: partner.receiver().url })).id);
  await rig.dispatcher.emit('a', 1);
  await rig.drain();
});
afterEach(async () => {
  const { items } = await rig.deliveries.list();
  expect(items.map((each) => `${each.status} ${each.attemptCount}`).sort()).toEqual(['failed 1', 'held 0']);
});
afterAll(async () => {
  await rig.close();
  partner.close();
  await database.drop();
});

it.each([...COMMON, 'endpointId', 'messageId'])('a bulk action on deliveries refuses an empty %s', async (name) => {
  for (const value of [undefined, null, '']) {
    await expect(rig.deliveries.replayMany({ [name]: value })).rejects.toThrow(WebhookInputError);
    await expect(rig.deliveries.cancel({ [name]: value })).rejects.toThrow(WebhookInputError);
  }
  for (const value of [null, ''])
    expect((await rig.call(OPERATOR, 'POST /deliveries/replay', { [name]: value })).status).toBe(400);
});

it.each([...COMMON, 'source'])("the API's replay of events refuses an empty %s", async (name) => {
  for (const value of [null, ''])
    expect((await rig.call(OPERATOR, 'POST /events/replay', { [name]: value })).status).toBe(400);
});

it('an empty list of ids matches nothing', async () => {
  expect(await rig.deliveries.cancel({ ids: [] })).toBe(0);
  expect((await rig.call(OPERATOR, 'POST /deliveries/replay', { ids: [] })).body).toEqual({ replayed: 0 });
});
