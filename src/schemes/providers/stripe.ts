import { hmacSigning, listHeader } from '../hmac.js';
import { eventInBody } from '../payload.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface StripeOptions {
  scheme: 'stripe';
  /** The endpoint's signing secret, `whsec_` included. */
  secret?: WebhookSecret;
}

export const stripe: WebhookScheme = {
  name: 'stripe',
  ...hmacSigning({
    format: listHeader('stripe-signature', { separator: ',', timePrefix: 't=', signaturePrefix: 'v1=' }),
    content: ({ body }, timestamp) => [`${timestamp}.`, body],
  }),
  ...eventInBody('id', 'type'),
  mismatchHint: () => 'Each endpoint, and `stripe listen`, has a whsec_ secret of its own. An API key is not one.',
};
