import type { Source } from '../options/settings.js';
import type { VerifiedEvent } from '../options/webhook-event.js';
import type { WebhookReply } from '../schemes/contract.js';
import type { ClaimedContent } from './claimed-content.js';

export type EventIdentity = Pick<VerifiedEvent, 'source' | 'id' | 'type' | 'tenant'>;

/** A stored event that this process holds the lease of. */
export interface Job {
  readonly seq: number;
  readonly lease: string;
  readonly source: Source;
  readonly event: EventIdentity;
  /** Dropped when the handlers have ended. */
  content: ClaimedContent['content'] | undefined;
  /** What it takes of the memory for large bodies. */
  readonly largeBytes: number;
  readonly receivedAt: number;
  readonly trace: string | null;
  readonly orderKey: string | null;
  readonly version: string | null;
  readonly stale: boolean;
  /** All earlier attempts. */
  readonly attemptCount: number;
  /** Attempts since it was last queued, which is its place in the retry schedule. */
  readonly tryCount: number;
  /** Leases that ran out on it in a row. */
  readonly crashCount: number;
  /** Names of the handlers that have succeeded. */
  readonly done: readonly string[];
  /** By the monotonic clock: until then, nobody else can have taken the lease. */
  safeUntil: number;
  /** It was discarded or purged, so no further handler may start. */
  withdrawn: boolean;
}

/** One line of an event's `history`. */
export interface AttemptRecord {
  readonly at: number;
  readonly durationMs: number;
  readonly errors?: readonly { readonly handler: string; readonly message: string }[];
}

/** What to store when a job ends. */
export interface Settlement {
  readonly job: Job;
  readonly status: 'pending' | 'processed' | 'ignored' | 'failed';
  /** For `pending`: when to run next. */
  readonly waitMs?: number;
  /** Absent when no attempt is to be counted. */
  readonly attempt?: AttemptRecord;
  /** Handlers that succeeded and are not stored yet. */
  readonly done?: readonly string[];
  readonly reply?: WebhookReply;
}
