import { createHash } from 'node:crypto';
import { parse, stringify } from 'node:querystring';
import { formFields, formObject, groupFields, isForm, splitOnce } from '../body.js';
import { hmac, safeEqual } from '../hmac.js';
import { contentId, textAt, toForm, withFields } from '../payload.js';
import { WebhookRejection, quote } from '../rejection.js';
import { type RequestHead, type SchemeRequest, singleHeader, urlHint } from '../request.js';
import { KIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';

export interface TwilioOptions {
  scheme: 'twilio';
  /** The primary auth token, or the secret of a shared key. */
  secret?: WebhookSecret;
}

const SIGNATURE = 'x-twilio-signature';
const BODY_HASH = 'bodySHA256';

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
  const groups = groupFields(formFields(request));
  return [...groups.keys()]
    .sort()
    .flatMap((name) => [...new Set(groups.get(name))].sort().map((value) => name + value))
    .join('');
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

function typeOf(payload: unknown): string | undefined {
  const call = textAt(payload, 'CallStatus');
  const message = textAt(payload, 'MessageStatus') ?? textAt(payload, 'SmsStatus');
  return textAt(payload, 'EventType') ?? (call && `call.${call}`) ?? (message && `message.${message}`);
}

export const twilio: WebhookScheme = {
  name: 'twilio',
  methods: ['POST', 'GET'],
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
  read(request) {
    const { query } = request;
    const payload = request.body.length === 0 ? formObject(query) : request.payload;
    // Made of what is signed and not of the bytes, so that reordering or re-escaping a form makes no new event.
    const id = contentId([new URL(request.url, 'https://host').pathname, formObject(query), signedFields(request)]);
    return { id, type: typeOf(payload), payload };
  },
  compose(payload, { type }) {
    if (type === undefined || type === typeOf(payload)) return toForm(payload);
    const [kind, status] = splitOnce(type, '.');
    const field = status && (kind === 'call' ? 'CallStatus' : kind === 'message' && 'MessageStatus');
    return toForm(withFields(payload, field ? { [field]: status } : { EventType: type }));
  },
  sign(request, settings) {
    const needsHash = request.body.length > 0 && !isForm(request) && !request.query.has(BODY_HASH);
    const url =
      request.url + (needsHash ? `${request.url.includes('?') ? '&' : '?'}${BODY_HASH}=${sha256(request.body)}` : '');
    const content = [url, needsHash ? '' : signedFields(request)];
    return { url, headers: { [SIGNATURE]: hmac(algorithmOf(request), settings.first('secret'), content, 'base64') } };
  },
};
