import type { WebhookHeaders } from '../schemes/contract.js';

/** What a handler gets. It is a class so that a decorated method can name it without `import type`. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- like a request's body, a payload is usable before it is typed
export abstract class WebhookEvent<Payload = any> {
  abstract readonly source: string;
  /** The provider's id. */
  abstract readonly id: string;
  abstract readonly type: string;
  /** Integers past 2^53 arrive as strings of their exact digits. */
  abstract readonly payload: Payload;
  /** The bytes of the whole request, or the payload's JSON if they held a secret or another tenant's events. */
  abstract readonly rawBody: Buffer;
  /** Without credentials and cookies. */
  abstract readonly headers: WebhookHeaders;
  /** The route's parameters. */
  abstract readonly params: Readonly<Record<string, string>>;
  /** The URL's query, without credentials. A repeated name gives a list. */
  abstract readonly query: Readonly<Record<string, string | string[] | undefined>>;
  abstract readonly tenant: string | undefined;
  abstract readonly receivedAt: Date;
  /** Counts from 1, across retries and replays. */
  abstract readonly attempt: number;
  /** Whether a strictly newer `version` of this event's ordering key has been processed. */
  abstract readonly stale: boolean;
  /** Aborts when `handlerTimeout` or `shutdownTimeout` runs out. */
  abstract readonly signal: AbortSignal;
}

/** An event whose request has passed verification, before it is stored. */
export type VerifiedEvent<Payload = unknown> = Omit<
  WebhookEvent<Payload>,
  'receivedAt' | 'attempt' | 'stale' | 'signal'
>;
