import type { WebhookHeaders } from '../schemes/contract.js';

/** An event whose request has passed verification. */
export interface VerifiedEvent<Payload = unknown> {
  readonly source: string;
  /** The provider's id. */
  readonly id: string;
  readonly type: string;
  /** Integers past 2^53 arrive as strings of their exact digits. */
  readonly payload: Payload;
  /** The bytes of the whole request, also when it held a batch. */
  readonly rawBody: Buffer;
  /** Without credentials and cookies. */
  readonly headers: WebhookHeaders;
  /** The route's parameters. */
  readonly params: Readonly<Record<string, string>>;
  readonly tenant: string | undefined;
}

/** What a handler gets. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- like a request's body, a payload is usable before it is typed
export interface WebhookEvent<Payload = any> extends VerifiedEvent<Payload> {
  readonly receivedAt: Date;
  /** Counts from 1, across retries and replays. */
  readonly attempt: number;
  /** Whether a strictly newer `version` of this event's ordering key has been processed. */
  readonly stale: boolean;
  /** Aborts when `handlerTimeout` or `shutdownTimeout` runs out. */
  readonly signal: AbortSignal;
}
