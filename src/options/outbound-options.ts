import type { Duration } from '../common/duration.js';
import type { NetworkOptions } from '../sending/transport/contract.js';

/** An emitted event, as a profile sees it. */
export interface ProfileMessage {
  readonly id: string;
  readonly type: string;
  /** When it was emitted, in ISO 8601. */
  readonly timestamp: string;
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- a profile reaches into the app's own events
  readonly data: any;
}

export interface ProfileRequest {
  readonly id: string;
  readonly type: string;
  /** When this attempt is signed, in Unix seconds. */
  readonly timestamp: number;
  /** The bytes that will be sent. */
  readonly body: Buffer;
  /** The endpoint's current secret. */
  readonly secret: string;
  /** The current secret, then the previous one during a rotation's overlap. */
  readonly secrets: readonly string[];
}

/** An older request format, for customers who still verify it. The standard headers are sent too. */
export interface DeliveryProfile {
  /** Runs for each attempt, so it must depend on the message alone. An object is sent as JSON. */
  body?(message: ProfileMessage): string | Buffer | object;
  headers(request: ProfileRequest): Record<string, string>;
}

export interface OutboundOptions extends NetworkOptions {
  /** 32 bytes in base64, or a list of such keys, newest first. `hookline keygen` makes one. */
  encryptionKey: string | readonly (string | undefined)[] | undefined;
  /** A BullMQ connection. Default: the one of the app's `BullModule.forRoot()`. */
  connection?: object;
  /** Waits between attempts. Default `['30s', '5m', '30m', '2h']`. */
  retrySchedule?: readonly Duration[];
  /** For a whole attempt. Default `'10s'`. */
  timeout?: Duration;
  /** An endpoint that only fails for this long is disabled. Default `'5d'`. */
  disableAfter?: Duration;
  /** The longest `Retry-After` that is honoured in full. Default `'1h'`. */
  maxRetryAfter?: Duration;
  /** Default `'45d'`. Failed and held deliveries are kept twice as long. */
  retention?: Duration;
  /** The largest body in bytes. Default 1 MiB. */
  payloadLimit?: number;
  profiles?: Record<string, DeliveryProfile>;
}
