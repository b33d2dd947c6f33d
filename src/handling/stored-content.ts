import type { VerifiedEvent } from '../options/webhook-event.js';
import type { WebhookHeaders } from '../schemes/contract.js';
import { parseBody } from '../schemes/index.js';

/** A request's row. Its events point at it. */
export interface StoredRequest {
  id: string;
  headers: string;
  params: string;
  trace: string | null;
  /** `null` once purged. */
  body: Buffer | null;
}

export type Content = Pick<VerifiedEvent, 'payload' | 'rawBody' | 'headers' | 'params'>;

/** Rebuilds what a handler saw when the event arrived. */
export function contentOf(request: StoredRequest, payload: Buffer | null): Content {
  const headers = JSON.parse(request.headers) as WebhookHeaders;
  const { body } = request;
  return {
    payload: payload ? JSON.parse(payload.toString()) : body && parseBody({ headers, body }),
    rawBody: body ?? Buffer.alloc(0),
    headers,
    params: JSON.parse(request.params) as Record<string, string>,
  };
}
