import type { Page } from '../../database/listing.js';
import { EVENT_STATUSES, type EventAttempt, type ProcessedEvent } from '../../handling/processed-event.entity.js';
import type { SourceState } from '../../handling/processed-events.repository.js';
import type { WebhookStats } from '../../monitoring/stats.js';
import {
  DELIVERY_STATUSES,
  type DeliveryAttempt,
  type WebhookDelivery,
  type WebhookDeliveryDetail,
} from '../../sending/deliveries/delivery.js';
import type { EmitResult } from '../../sending/emitting/emit-types.js';
import { DISABLERS, ENDPOINT_STATUSES, type WebhookEndpoint } from '../../sending/endpoints/endpoint.js';
import {
  ANYTHING,
  DURATION,
  FLAG,
  INTEGER,
  listOf,
  mapOf,
  objectOf,
  oneOf,
  orNull,
  TEXT,
  TIME,
  type Schema,
} from './json-schema.js';
import type { ActivityPoint, ActivityView, AdminSession, EventView } from './views.js';

const integers = <Name extends string>(...names: Name[]): Record<Name, Schema> =>
  Object.fromEntries(names.map((name) => [name, INTEGER])) as Record<Name, Schema>;

export const pageOf = (item: Schema): Schema =>
  objectOf<Page<unknown>>({ items: listOf(item), nextCursor: orNull(TEXT) });

const work = {
  id: TEXT,
  type: TEXT,
  tenant: orNull(TEXT),
  finishedAt: orNull(TIME),
  nextAttemptAt: orNull(TIME),
  attemptCount: INTEGER,
  lastError: orNull(TEXT),
  purged: FLAG,
};
const attempt = { number: INTEGER, startedAt: TIME, durationMs: { type: 'number' }, error: orNull(TEXT) };

const event = {
  ...work,
  source: TEXT,
  eventId: TEXT,
  status: oneOf(EVENT_STATUSES),
  receivedAt: TIME,
  discarded: FLAG,
};
export const EVENT = objectOf<ProcessedEvent>(event, 'Event');
export const EVENT_DETAIL = objectOf<EventView>(
  {
    ...event,
    payload: ANYTHING,
    rawBody: TEXT,
    headers: mapOf(TEXT),
    params: mapOf(TEXT),
    query: mapOf({ anyOf: [TEXT, listOf(TEXT)] }),
    attempts: listOf(
      objectOf<EventAttempt>({ ...attempt, errors: listOf(objectOf({ handler: TEXT, message: TEXT })) }),
    ),
  },
  'EventDetail',
);

const delivery = {
  ...work,
  messageId: TEXT,
  endpointId: orNull(TEXT),
  status: oneOf(DELIVERY_STATUSES),
  createdAt: TIME,
  lastStatusCode: orNull(INTEGER),
};
const answer = { statusCode: orNull(INTEGER), response: orNull(TEXT), errorCode: orNull(TEXT) };
export const DELIVERY = objectOf<WebhookDelivery>(delivery, 'Delivery');
export const DELIVERY_DETAIL = objectOf<WebhookDeliveryDetail>(
  {
    ...delivery,
    url: orNull(TEXT),
    payload: ANYTHING,
    attempts: listOf(objectOf<DeliveryAttempt>({ ...attempt, ...answer })),
  },
  'DeliveryDetail',
);

const endpoint = {
  id: TEXT,
  tenant: orNull(TEXT),
  status: oneOf(ENDPOINT_STATUSES),
  url: TEXT,
  description: orNull(TEXT),
  eventTypes: listOf(TEXT),
  headerNames: listOf(TEXT),
  profile: orNull(TEXT),
  concurrency: INTEGER,
  rateLimit: orNull({ type: 'number' }),
  retrySchedule: orNull(listOf(DURATION)),
  timeout: orNull(DURATION),
  createdAt: TIME,
  disabledAt: orNull(TIME),
  disabledReason: orNull(TEXT),
  disabledBy: orNull(oneOf(DISABLERS)),
  failureCount: INTEGER,
  failingSince: orNull(TIME),
};
export const ENDPOINT = objectOf<WebhookEndpoint>(endpoint, 'Endpoint');
export const ENDPOINT_WITH_SECRET = objectOf({ ...endpoint, secret: TEXT }, 'EndpointWithSecret');
export const MESSAGE = objectOf<EmitResult>({ id: TEXT, deliveries: INTEGER }, 'Message');

export const SOURCES = pageOf(objectOf<SourceState>({ name: TEXT, paused: FLAG }, 'Source'));
export const REPLAYED = objectOf({ replayed: INTEGER }, 'Replayed');
export const REFUSAL = objectOf({ statusCode: INTEGER, error: TEXT, message: TEXT }, 'Refusal');

export const SESSION = objectOf<AdminSession>(
  { actor: TEXT, tenant: orNull(TEXT), readOnly: FLAG, receiving: FLAG, sending: FLAG, profiles: listOf(TEXT) },
  'Session',
);

export const STATS = objectOf<WebhookStats>(
  {
    events: objectOf<WebhookStats['events']>(integers(...EVENT_STATUSES, 'oldestDueMs')),
    deliveries: objectOf<WebhookStats['deliveries']>(integers(...DELIVERY_STATUSES, 'oldestDueMs')),
    endpoints: objectOf<WebhookStats['endpoints']>(integers(...ENDPOINT_STATUSES)),
    countLimit: INTEGER,
  },
  'Stats',
);

const side = integers('succeeded', 'retried', 'failed', 'backlogAgeMs');
const point = objectOf<ActivityPoint>({
  at: TIME,
  events: objectOf<ActivityPoint['events']>({ ...side, ...integers('received', 'rejected') }),
  deliveries: objectOf<ActivityPoint['deliveries']>(side),
});
export const ACTIVITY = objectOf<ActivityView>({ bucketMs: INTEGER, points: listOf(point) }, 'Activity');
