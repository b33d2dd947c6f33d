import { isId } from '../../common/keys.js';
import type { DeliveryFilter } from '../../sending/deliveries/delivery.js';
import { Refusal } from '../refusal.js';
import { DeliveryQuery, DeliveryReplayDto } from './dtos.js';
import { forSendingPortal, noSuch, route, type Call } from './route.js';
import { DELIVERY, DELIVERY_DETAIL, pageOf, REPLAYED } from './view-schemas.js';

/** An id in a filter that names nothing of the viewer's gives 404, as it does in a path. */
async function assertKnown({ deliveries, endpoints, input }: Call<DeliveryFilter>): Promise<void> {
  const { endpointId, messageId, ids } = input;
  const hasAny = async (filter: DeliveryFilter): Promise<boolean> =>
    (await deliveries.list({ ...filter, limit: 1 })).items.length > 0;
  // A deleted endpoint's deliveries outlive it.
  if (endpointId && !(await endpoints.get(endpointId)) && !(await hasAny({ endpointId }))) noSuch('endpoint');
  if (messageId && !(await hasAny({ messageId }))) noSuch('message');
  if (ids?.length && !(await hasAny({ ids }))) noSuch('delivery');
}

export const DELIVERY_ROUTES = forSendingPortal([
  route('GET /deliveries', {
    name: 'delivery.list',
    summary: 'List deliveries, newest first',
    input: DeliveryQuery,
    output: pageOf(DELIVERY),
    async handle(call) {
      await assertKnown(call);
      const { search, ...filter } = call.input;
      const id = search?.trim();
      if (id === undefined) return call.deliveries.list(filter);
      const namesEndpoint = isId('ep', id) && (filter.endpointId ?? id) === id;
      return call.deliveries.list({ ...filter, ...(namesEndpoint ? { endpointId: id } : { ids: [id] }) });
    },
  }),
  route('POST /deliveries/replay', {
    name: 'delivery.replayMany',
    summary: 'Send the matching deliveries again',
    bulk: true,
    input: DeliveryReplayDto,
    output: REPLAYED,
    async handle(call) {
      await assertKnown(call);
      return { replayed: await call.deliveries.replayMany(call.input, { onProgress: call.onProgress }) };
    },
  }),
  route('GET /deliveries/:id', {
    name: 'delivery.get',
    summary: 'Get a delivery with its payload and attempts',
    output: DELIVERY_DETAIL,
    handle: async ({ deliveries, id }) => (await deliveries.get(id)) ?? noSuch('delivery'),
  }),
  route('POST /deliveries/:id/replay', {
    name: 'delivery.replay',
    summary: 'Send a delivery again, or bring its retry forward',
    handle: ({ deliveries, id }) => deliveries.replay(id),
  }),
  route('POST /deliveries/:id/cancel', {
    name: 'delivery.cancel',
    summary: 'Cancel a pending or held delivery',
    async handle({ deliveries, id }) {
      if ((await deliveries.cancel(id)) === 0)
        throw new Refusal(409, 'The delivery has finished, so there is nothing to cancel.');
    },
  }),
]);
