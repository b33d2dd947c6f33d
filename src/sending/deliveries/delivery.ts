import { OneOfRule, TextRule } from '../../common/validation.js';
import { FilterRules, IdsRule, type CommonFilter } from '../../database/listing.js';
import type { DeliveryErrorCode } from '../transport/contract.js';

export const DELIVERY_STATUSES = ['pending', 'succeeded', 'failed', 'cancelled', 'held'] as const;
export type DeliveryStatus = (typeof DELIVERY_STATUSES)[number];

/** One event on its way to one endpoint. */
export interface WebhookDelivery {
  id: string;
  /** What `emit` gave, and the request's `webhook-id`. */
  messageId: string;
  /** `null` for a one-off callback. */
  endpointId: string | null;
  type: string;
  tenant: string | null;
  status: DeliveryStatus;
  createdAt: Date;
  finishedAt: Date | null;
  /** `null` while it is held, waits behind its ordering key, or is finished. */
  nextAttemptAt: Date | null;
  attemptCount: number;
  lastStatusCode: number | null;
  /** From the latest attempt, if that failed. */
  lastError: string | null;
  purged: boolean;
}

export interface DeliveryAttempt {
  number: number;
  startedAt: Date;
  durationMs: number;
  /** `null` when there was no answer. */
  statusCode: number | null;
  /** The first 1,024 bytes of the reply. */
  response: string | null;
  /** Why there was no answer. */
  errorCode: DeliveryErrorCode | 'internal' | null;
  /** `null` for a success. */
  error: string | null;
}

export interface WebhookDeliveryDetail extends WebhookDelivery {
  /** Where the next attempt would go. `null` when the endpoint was deleted or the target is purged or cannot be decrypted. */
  url: string | null;
  /** The stored body, `{ type, timestamp, data }`. `null` once purged. */
  payload: unknown;
  attempts: DeliveryAttempt[];
}

export interface DeliveryFilter extends CommonFilter<DeliveryStatus> {
  endpointId?: string;
  messageId?: string;
  /** Ids of deliveries, or of messages. */
  ids?: readonly string[];
}

export class DeliveryFilterRules extends FilterRules {
  @OneOfRule(DELIVERY_STATUSES) status?: unknown;
  @TextRule() endpointId?: unknown;
  @TextRule() messageId?: unknown;
  @IdsRule() ids?: unknown;
}
