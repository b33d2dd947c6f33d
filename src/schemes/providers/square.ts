import { hmac, safeEqual } from '../hmac.js';
import { eventInBody } from '../payload.js';
import { singleHeader, urlHint } from '../request.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';
import type { SchemeSettings } from '../settings.js';

export interface SquareOptions {
  scheme: 'square';
  /** The subscription's signature key. */
  secret?: WebhookSecret;
  /** The notification URL exactly as it is registered. Without it, `publicUrl` and the request's path are used. */
  url?: string | undefined;
}

interface SquareKeys {
  readonly secrets: readonly string[];
  readonly url: string | undefined;
}

const SIGNATURE = 'x-square-hmacsha256-signature';

function keys(settings: SchemeSettings): SquareKeys {
  const url = settings.optional('url');
  if (url === undefined && !settings.has('publicUrl')) {
    settings.fail('url', 'is missing: Square signs the notification URL, so give it exactly as it is registered');
  }
  return { secrets: settings.list('secret'), url };
}

function signatureOf(secret: string, url: string, body: Buffer): string {
  return hmac('sha256', secret, [url, body], 'base64');
}

export const square: WebhookScheme<SquareKeys> = {
  name: 'square',
  optionNames: ['secret', 'url'],
  keys,
  checkHeaders: (request) => void singleHeader(request, SIGNATURE),
  verify: (request, { secrets, url = request.url }) =>
    secrets.some((secret) => safeEqual(request.header(SIGNATURE), signatureOf(secret, url, request.body))),
  mismatchHint: (request, { url }) => urlHint(url ?? request.url, url ? 'url' : 'publicUrl'),
  ...eventInBody('event_id', 'type'),
  sign(request, settings) {
    const url = settings.optional('url') ?? request.url;
    if (!URL.canParse(url)) settings.fail('url', 'is missing: Square signs the notification URL');
    return { headers: { [SIGNATURE]: signatureOf(settings.first('secret'), url, request.body) } };
  },
};
