import { formObject } from '../body.js';
import { hmacSigning, plainHeader } from '../hmac.js';
import { type JsonObject, batchItems, contentId, textAt, withFields } from '../payload.js';
import { type SchemeRequest, urlHint } from '../request.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface HubSpotOptions {
  scheme: 'hubspot';
  /** The app's client secret. */
  secret?: WebhookSecret;
}

/** The escapes of `: / ? @ ! $ ' ( ) * , ;`, which HubSpot undoes before it signs. */
const DECODED_ESCAPES = /%(?:3A|2F|3F|40|21|24|27|28|29|2A|2C|3B)/gi;
const TIMESTAMP = 'x-hubspot-request-timestamp';
/** A subscription's event has the first three, and a custom workflow action has the last. */
const OCCURRENCE_FIELDS = ['eventId', 'occurredAt', 'subscriptionType', 'callbackId'];

function signedUrl({ url }: SchemeRequest): string {
  return url.replace(DECODED_ESCAPES, (escape) => decodeURIComponent(escape));
}

function idOf(item: JsonObject, request: SchemeRequest): string {
  // eventId may repeat across events, and attemptNumber changes across retries.
  if (OCCURRENCE_FIELDS.some((name) => name in item)) return contentId({ ...item, attemptNumber: undefined });
  // A workflow sends the same properties each time that a record passes through it.
  return contentId([item, signedUrl(request), request.header(TIMESTAMP)]);
}

export const hubspot: WebhookScheme = {
  name: 'hubspot',
  signsUrl: true,
  ...hmacSigning({
    format: plainHeader('x-hubspot-signature-v3', { timestampHeader: TIMESTAMP, unitMs: 1 }),
    encoding: 'base64',
    content: (request, timestamp) => [request.method + signedUrl(request), request.body, timestamp],
  }),
  mismatchHint: ({ url }) => urlHint(url, 'publicUrl'),
  read: (request) =>
    batchItems(request.body.length === 0 ? formObject(request.query) : request.payload).map((item) => ({
      id: idOf(item, request),
      type: textAt(item, 'subscriptionType'),
      payload: item,
    })),
  compose: (payload, { id, type }) =>
    withFields(Array.isArray(payload) ? payload : [payload], { eventId: id, subscriptionType: type }),
};
