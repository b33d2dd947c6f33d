import type { Page } from '../../database/listing.js';
import { Refusal } from '../refusal.js';
import { DisableDto, EndpointChangesDto, EndpointQuery, NewEndpointDto, RotationDto } from './dtos.js';
import { forSendingPortal, noSuch, route, type Call } from './route.js';
import { ENDPOINT, ENDPOINT_WITH_SECRET, MESSAGE, pageOf } from './view-schemas.js';

/** Each endpoint multiplies what the app stores and sends, so a tenant cannot add them without end. */
async function createWithinLimit({ endpoints, input, maxEndpoints, monitor }: Call<NewEndpointDto>): Promise<object> {
  const firstPage = (): Promise<Page<unknown>> => endpoints.list({ limit: maxEndpoints });
  if ((await firstPage()).items.length < maxEndpoints) {
    const created = await endpoints.create(input);
    try {
      // Requests that overlap all pass the first count.
      if ((await firstPage()).nextCursor === null) return created;
      await endpoints.delete(created.id);
    } catch (error) {
      // The endpoint is live, and this answer is the only one that has its secret.
      monitor.log.trouble('Could not hold a new webhook endpoint to maxEndpoints', error);
      return created;
    }
  }
  throw new Refusal(409, `You can have at most ${maxEndpoints} endpoints. Delete one first.`);
}

export const ENDPOINT_ROUTES = forSendingPortal([
  route('GET /endpoints', {
    name: 'endpoint.list',
    summary: 'List endpoints and their health, newest first',
    input: EndpointQuery,
    output: pageOf(ENDPOINT),
    handle: ({ endpoints, input }) => endpoints.list(input),
  }),
  route('POST /endpoints', {
    name: 'endpoint.create',
    summary: 'Add an endpoint. Its secret is in this answer only',
    input: NewEndpointDto,
    output: ENDPOINT_WITH_SECRET,
    status: 201,
    handle: (call) => (call.viewer.tenant === null ? call.endpoints.create(call.input) : createWithinLimit(call)),
  }),
  route('GET /endpoints/:id', {
    name: 'endpoint.get',
    summary: 'Get an endpoint',
    output: ENDPOINT,
    handle: async ({ endpoints, id }) => (await endpoints.get(id)) ?? noSuch('endpoint'),
  }),
  route('PATCH /endpoints/:id', {
    name: 'endpoint.update',
    summary: 'Change an endpoint. A field that is left out stays, and null puts its default back',
    input: EndpointChangesDto,
    output: ENDPOINT,
    handle: ({ endpoints, id, input }) => endpoints.update(id, input),
  }),
  route('DELETE /endpoints/:id', {
    name: 'endpoint.delete',
    summary: 'Delete an endpoint and cancel its open deliveries',
    handle: ({ endpoints, id }) => endpoints.delete(id),
  }),
  route('POST /endpoints/:id/disable', {
    name: 'endpoint.disable',
    summary: "Hold an endpoint's deliveries",
    input: DisableDto,
    output: ENDPOINT,
    handle: ({ endpoints, id, input }) => endpoints.disable(id, input.reason),
  }),
  route('POST /endpoints/:id/enable', {
    name: 'endpoint.enable',
    summary: 'Enable an endpoint and send what was held',
    output: ENDPOINT,
    handle: ({ endpoints, id }) => endpoints.enable(id),
  }),
  route('POST /endpoints/:id/rotate-secret', {
    name: 'endpoint.rotateSecret',
    summary: 'Give an endpoint a new secret, which is in this answer only',
    input: RotationDto,
    output: ENDPOINT_WITH_SECRET,
    handle: ({ endpoints, id, input }) => endpoints.rotateSecret(id, input),
  }),
  route('POST /endpoints/:id/ping', {
    name: 'endpoint.ping',
    summary: 'Send a test event. Follow it by listing deliveries with its id as messageId',
    output: MESSAGE,
    handle: ({ endpoints, id }) => endpoints.ping(id),
  }),
]);
