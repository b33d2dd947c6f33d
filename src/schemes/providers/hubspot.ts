import { hmacSigning, plainHeader } from '../hmac.js';
import { batchItems, contentId, textAt, withFields } from '../payload.js';
import { urlHint } from '../request.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface HubSpotOptions {
  scheme: 'hubspot';
  /** The app's client secret. */
  secret?: WebhookSecret;
}

/** The escapes of `: / ? @ ! $ ' ( ) * , ;`, which HubSpot undoes before it signs. */
const DECODED_ESCAPES = /%(?:3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)/gi;

export const hubspot: WebhookScheme = {
  name: 'hubspot',
  signsUrl: true,
  ...hmacSigning({
    format: plainHeader('x-hubspot-signature-v3', { timestampHeader: 'x-hubspot-request-timestamp', unitMs: 1 }),
    encoding: 'base64',
    content: ({ method, url, body }, timestamp) => [
      method + url.replace(DECODED_ESCAPES, (escape) => decodeURIComponent(escape)),
      body,
      timestamp,
    ],
  }),
  mismatchHint: ({ url }) => urlHint(url, 'publicUrl'),
  read: ({ payload }) =>
    batchItems(payload).map((item) => ({
      // eventId may repeat across events, and attemptNumber changes across retries.
      id: contentId({ ...item, attemptNumber: undefined }),
      type: textAt(item, 'subscriptionType'),
      payload: item,
    })),
  compose: (payload, { id, type }) =>
    withFields(Array.isArray(payload) ? payload : [payload], { eventId: id, subscriptionType: type }),
};
