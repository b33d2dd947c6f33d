import { hmac, hmacSigning, plainHeader } from '../hmac.js';
import { bodyId, objectBody, textAt, withFields } from '../payload.js';
import { WebhookRejection } from '../rejection.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface ZoomOptions {
  scheme: 'zoom';
  /** The app's secret token. */
  secret?: WebhookSecret;
}

const signing = hmacSigning({
  format: plainHeader('x-zm-signature', { prefix: 'v0=', timestampHeader: 'x-zm-request-timestamp' }),
  content: ({ body }, timestamp) => [`v0:${timestamp}:`, body],
});

export const zoom: WebhookScheme = {
  name: 'zoom',
  tolerance: 'retention',
  ...signing,
  read(request, secrets) {
    const payload = objectBody(request);
    const type = textAt(payload, 'event');
    if (type !== 'endpoint.url_validation') return { id: bodyId(request), type, payload };
    const plainToken = textAt(payload, 'payload.plainToken');
    if (!plainToken) throw new WebhookRejection('unreadable-body', 'The URL validation has no payload.plainToken.');
    // During a rotation, Zoom expects the answer under the secret that it signed with.
    const secret = secrets.find((candidate) => signing.verify(request, [candidate]))!;
    const encryptedToken = hmac('sha256', secret, [plainToken], 'hex');
    return { handshake: { status: 200, body: { plainToken, encryptedToken } } };
  },
  compose: (payload, { type }) => withFields(payload, { event: type }),
};
