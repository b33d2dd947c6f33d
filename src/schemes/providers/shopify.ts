import { randomUUID } from 'node:crypto';
import { hmacSigning, plainHeader } from '../hmac.js';
import { type RequestHead, optionalHeader } from '../request.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface ShopifyOptions {
  scheme: 'shopify';
  /** The app's client secret. */
  secret?: WebhookSecret;
}

const WEBHOOKS = plainHeader('x-shopify-hmac-sha256');
const EVENTS = plainHeader('shopify-hmac-sha256');

/** Shopify Events sends the same headers without `X-`. */
function isEvents({ headers }: RequestHead): boolean {
  return headers['shopify-hmac-sha256'] !== undefined && headers['x-shopify-hmac-sha256'] === undefined;
}

export const shopify: WebhookScheme = {
  name: 'shopify',
  ...hmacSigning({
    format: { ...WEBHOOKS, parse: (request) => (isEvents(request) ? EVENTS : WEBHOOKS).parse(request) },
    encoding: 'base64',
    describe: ({ id = randomUUID(), type }) => ({ 'x-shopify-webhook-id': id, 'x-shopify-topic': type }),
  }),
  read: (request) => ({
    id: optionalHeader(request, 'x-shopify-webhook-id') ?? optionalHeader(request, 'shopify-webhook-id'),
    type: optionalHeader(request, 'x-shopify-topic') ?? optionalHeader(request, 'shopify-topic'),
    payload: request.payload,
  }),
};
