import type { RejectionReason } from '../schemes/rejection.js';

export interface EventNotice {
  /** The id that `ProcessedEventsRepository` takes. */
  id: string;
  source: string;
  /** The provider's id. */
  eventId: string;
  type: string;
  tenant?: string;
}

export interface DeliveryNotice {
  /** The id that `WebhookDeliveries` takes. */
  id: string;
  /** What `emit` gave, and the request's `webhook-id`. */
  messageId: string;
  /** Absent for a one-off callback. */
  endpointId?: string;
  type: string;
  tenant?: string;
  statusCode?: number;
}

export interface AttemptNotice {
  attempt: number;
  durationMs: number;
}

export interface EndpointNotice {
  endpointId: string;
  tenant?: string;
}

/** What `WebhookMonitor.on` can listen to. Listeners hear what happens on their own instance. */
export interface WebhookMonitorEvents {
  'event.received': Omit<EventNotice, 'id'> & { duplicate: boolean };
  'event.rejected': { source: string; status: number; reason: RejectionReason; message: string };
  'event.processed': EventNotice & AttemptNotice;
  'event.ignored': EventNotice;
  'event.retrying': EventNotice & AttemptNotice & { error: string; cause: unknown; retryInMs: number };
  'event.failed': EventNotice & AttemptNotice & { error: string; cause: unknown };
  'delivery.succeeded': DeliveryNotice & AttemptNotice;
  'delivery.retrying': DeliveryNotice & AttemptNotice & { error: string; retryInMs: number };
  'delivery.failed': DeliveryNotice & AttemptNotice & { error: string };
  'endpoint.failing': EndpointNotice & { error: string };
  'endpoint.recovered': EndpointNotice;
  'endpoint.disabled': EndpointNotice & { reason: string };
  'admin.action': { actor: string; action: string; tenant?: string; target?: string };
}

export type MonitorEventName = keyof WebhookMonitorEvents;
