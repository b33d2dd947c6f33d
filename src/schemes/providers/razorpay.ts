import { randomUUID } from 'node:crypto';
import { hmacSigning, plainHeader } from '../hmac.js';
import { bodyId, objectBody, textAt, withFields } from '../payload.js';
import { optionalHeader } from '../request.js';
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
  read(request) {
    const payload = objectBody(request);
    const id = optionalHeader(request, 'x-razorpay-event-id') ?? bodyId(request);
    return { id, type: textAt(payload, 'event'), payload };
  },
  compose: (payload, { type }) => withFields(payload, { event: type }),
};
