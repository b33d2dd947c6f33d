import type { VerifiedEvent } from '../options/webhook-event.js';
import type { WebhookHeaders } from '../schemes/contract.js';
import { parseBody } from '../schemes/index.js';

/** A request's row, which its events point at. The text columns hold JSON. */
export interface StoredRequest {
  readonly id: string;
  readonly headers: string;
  readonly params: string;
  /** `null` in a row of format 1. */
  readonly query: string | null;
  readonly trace: string | null;
  /** `null` once purged, or when the bytes held a secret or several tenants' events. */
  readonly body: Buffer | null;
}

export type Content = Pick<VerifiedEvent, 'payload' | 'rawBody' | 'headers' | 'params' | 'query'>;

const NO_BYTES = Buffer.alloc(0);

/**
 * An event's content in its stored form. Every reader gets values of its own from it, so the first attempt sees what a
 * retry will, and no handler sees another's changes.
 */
export class StoredContent {
  constructor(
    readonly request: StoredRequest,
    /** JSON, or `null` when the request's body is the payload. */
    readonly payload: Buffer | null,
    /** The body as verification parsed it, if none of the app's code has seen that. It saves the first reader a parse. */
    private untouched?: unknown,
  ) {}

  /** `rawBody` is shared, since a batch can have thousands of readers. Copy it before the app's code gets it. */
  read(): Content {
    const { request, payload, untouched } = this;
    const { body } = request;
    const headers = JSON.parse(request.headers) as WebhookHeaders;
    this.untouched = undefined;
    return {
      payload: untouched ?? (payload ? JSON.parse(payload.toString()) : body && parseBody({ headers, body })),
      rawBody: body ?? payload ?? NO_BYTES,
      headers,
      params: JSON.parse(request.params) as Content['params'],
      query: JSON.parse(request.query ?? '{}') as Content['query'],
    };
  }
}
