import { randomUUID } from 'node:crypto';
import { hmacSigning, plainHeader } from '../hmac.js';
import { contentId, requireObject, textAt, withFields } from '../payload.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface RazorpayOptions {
  scheme: 'razorpay';
  /** The webhook's secret, not the API secret. Retries keep the old one after a change, so list both. */
  secret?: WebhookSecret;
}

export const razorpay: WebhookScheme = {
  name: 'razorpay',
  ...hmacSigning({
    format: plainHeader('x-razorpay-signature'),
    describe: ({ id = randomUUID() }) => ({ 'x-razorpay-event-id': id }),
  }),
  read: ({ headers, body, payload }) => ({
    id: headers['x-razorpay-event-id'] || contentId(body),
    type: textAt(requireObject(payload), 'event'),
    payload,
  }),
  compose: (payload, { type }) => withFields(payload, { event: type }),
};
