export { WebhooksModule } from './webhooks.module.js';
export type * from './options/options.js';
export type * from './options/outbound-options.js';
export * from './options/webhook-event.js';
export type { Duration } from './common/duration.js';
export {
  PermanentWebhookError,
  WebhookConfigError,
  WebhookInputError,
  WebhookNotFoundError,
  WebhookStateError,
} from './common/errors.js';
export { STANDARD_RETRY_SCHEDULE } from './common/retry-schedule.js';
export * from './schemes/public.js';

export { RawBodyInterceptor } from './receiving/raw-body.interceptor.js';
export { isWebhookRoute } from './receiving/route-mark.js';
export { WebhookSignatureGuard } from './receiving/webhook-signature.guard.js';

export {
  Webhook,
  WebhookHandler,
  WebhookPayload,
  WebhookSource,
  WebhookTransaction,
  type WebhookHandlerOptions,
} from './handling/decorators.js';
export {
  ProcessedEvent,
  type EventAttempt,
  type ProcessedEventDetail,
  type ProcessedEventStatus,
} from './handling/processed-event.entity.js';
export {
  ProcessedEventsRepository,
  type EventFilter,
  type SourceState,
} from './handling/processed-events.repository.js';
export { WebhookResponse, type WebhookResponseInit } from './handling/webhook-response.js';

export type {
  DeliveryAttempt,
  DeliveryFilter,
  DeliveryStatus,
  WebhookDelivery,
  WebhookDeliveryDetail,
} from './sending/deliveries/delivery.js';
export { WebhookDeliveries } from './sending/deliveries/webhook-deliveries.js';
export type * from './sending/emitting/emit-types.js';
export { WebhookDispatcher } from './sending/emitting/webhook-dispatcher.js';
export type {
  Disabler,
  EndpointChanges,
  EndpointFilter,
  EndpointStatus,
  NewEndpoint,
  RotationOptions,
  WebhookEndpoint,
} from './sending/endpoints/endpoint.js';
export { WebhookEndpoints } from './sending/endpoints/webhook-endpoints.js';
export type { DeliveryErrorCode, NetworkOptions } from './sending/transport/contract.js';

export type { BulkOptions, Page, Paging, PurgeFilter } from './database/listing.js';
export { webhookMigrations, webhookMigrationsFor } from './database/migrations/index.js';
export { WebhookStorageError } from './database/storage-error.js';

export type * from './monitoring/monitor-events.js';
export type { WebhookStats } from './monitoring/stats.js';
export { WebhookMonitor } from './monitoring/webhook-monitor.js';
