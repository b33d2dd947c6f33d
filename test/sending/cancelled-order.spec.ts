import { hang } from '../support/partner.js';
import { Rig } from './rig.js';

const rig = new Rig();
beforeAll(() => rig.open(), 60_000);
afterAll(() => rig.close());

it("a delivery that is cancelled during its request keeps its key's next waiting until that has ended", async () => {
  const app = await rig.start();
  const customer = await app.customer((request) => (request.data === 'first' ? hang(request) : 200));
  await customer.emitMany(['first', 'next'], { orderingKey: 'k' });
  await customer.received(1);
  await app.deliveries.cancel((await customer.list())[0].id);
  await customer.emit('unordered');
  await customer.settled(['cancelled', 'pending', 'succeeded']);
  expect(customer.data).toEqual(['first', 'unordered']);

  customer.release();
  await customer.settled(['succeeded', 'succeeded', 'succeeded']);
});
