import { createHash } from 'node:crypto';
import { parse, stringify } from 'node:querystring';
import { formFields, isForm, splitOnce } from '../body.js';
import { hmac, safeEqual } from '../hmac.js';
import { WebhookRejection, quote } from '../rejection.js';
import { type RequestHead, type SchemeRequest, singleHeader, urlHint } from '../request.js';
import { KIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';
import { BODY_HASH, IDEMPOTENCY_TOKEN, composeBody, joinFields, readEvents } from './twilio-events.js';

export interface TwilioOptions {
  scheme: 'twilio';
  /** The primary auth token, or the secret of a shared key. */
  secret?: WebhookSecret;
}

const SIGNATURE = 'x-twilio-signature';

function algorithmOf({ headers }: RequestHead): string {
  const name = /(?:^|,)\s*algorithm=([^,]*)/.exec(headers['x-twilio-webhooks-signature-settings'] ?? '')?.[1];
  if (name === undefined) return 'sha1';
  const bits = /^HMAC_SHA(1|256|512)$/i.exec(name.trim())?.[1];
  if (bits) return `sha${bits}`;
  throw new WebhookRejection('malformed-signature', `The signature algorithm ${quote(name)} is unknown.`);
}

function sha256(body: Buffer): string {
  return createHash('sha256').update(body).digest('hex');
}

/** What is signed after the URL: a form's fields, or nothing when the URL holds the body's hash. */
function signedFields(request: SchemeRequest): string {
  const hash = request.query.get(BODY_HASH);
  if (hash !== null) {
    if (safeEqual(hash.toLowerCase(), sha256(request.body))) return '';
    throw new WebhookRejection('signature-mismatch', `The body does not match the URL's ${BODY_HASH}.`);
  }
  if (request.body.length === 0) return '';
  if (request.method === 'GET' || !isForm(request)) {
    throw new WebhookRejection(
      'malformed-signature',
      `The body is not a posted form, and the URL has no ${BODY_HASH}.`,
    );
  }
  return joinFields(formFields(request));
}

/** Twilio is not consistent about the port or the escaping of the URL that it signs. */
function urlVariants(url: string): Set<string> {
  const variants = new Set<string>();
  for (const spelling of URL.canParse(url) ? [url, new URL(url).href] : [url]) {
    const [address, query] = splitOnce(spelling, '?');
    const [, host = '', port, path = address] = /^(https?:\/\/[^/]*?)(:\d+)?(\/.*|)$/is.exec(address) ?? [];
    const queries = query === undefined ? [''] : [`?${query}`, `?${stringify(parse(query, '&', '=', { maxKeys: 0 }))}`];
    for (const portText of ['', port ?? (/^https/i.test(host) ? ':443' : ':80')]) {
      for (const queryText of queries) variants.add(host + portText + path + queryText);
    }
  }
  return variants;
}

export const twilio: WebhookScheme = {
  name: 'twilio',
  methods: ['POST', 'GET'],
  hasActions: true,
  bodyLimit: 512 * KIB,
  signsUrl: true,
  // Calls and messages expect TwiML, and status callbacks ignore the body.
  acknowledgement: { status: 200, headers: { 'content-type': 'text/xml' }, body: '<Response/>' },
  checkHeaders: (request) => void singleHeader(request, SIGNATURE),
  verify(request, secrets) {
    const signature = request.header(SIGNATURE);
    const algorithm = algorithmOf(request);
    const fields = Buffer.from(signedFields(request));
    return [...urlVariants(request.url)].some((url) =>
      secrets.some((secret) => safeEqual(signature, hmac(algorithm, secret, [url, fields], 'base64'))),
    );
  },
  mismatchHint: ({ url }) => urlHint(url, 'publicUrl'),
  read: readEvents,
  compose: composeBody,
  sign(request, settings, { id }) {
    const needsHash = request.body.length > 0 && !isForm(request) && !request.query.has(BODY_HASH);
    const url =
      request.url + (needsHash ? `${request.url.includes('?') ? '&' : '?'}${BODY_HASH}=${sha256(request.body)}` : '');
    const content = [url, needsHash ? '' : signedFields(request)];
    const signature = hmac(algorithmOf(request), settings.first('secret'), content, 'base64');
    return { url, headers: { [SIGNATURE]: signature, [IDEMPOTENCY_TOKEN]: id } };
  },
};
