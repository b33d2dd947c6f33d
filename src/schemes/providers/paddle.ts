import { hmacSigning, listHeader } from '../hmac.js';
import { eventInBody } from '../payload.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface PaddleOptions {
  scheme: 'paddle';
  /** The notification destination's secret key. */
  secret?: WebhookSecret;
}

export const paddle: WebhookScheme = {
  name: 'paddle',
  ...hmacSigning({
    format: listHeader('paddle-signature', { separator: ';', timePrefix: 'ts=', signaturePrefix: 'h1=' }),
    content: ({ body }, timestamp) => [`${timestamp}:`, body],
  }),
  ...eventInBody('event_id', 'event_type'),
};
