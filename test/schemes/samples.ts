import { generateKeyPairSync } from 'node:crypto';
import fc from 'fast-check';
import { parseDuration } from '../../src/common/duration.js';
import { type SignedRequest, WebhookRejection, bindScheme } from '../../src/schemes/index.js';
import { signWebhook } from '../../src/testing/sign-webhook.js';

export const NOW = 1_798_884_000_000;
export const PUBLIC_URL = 'https://hooks.example.com';
export const secret = 'first-secret';
export const whsec = `whsec_${Buffer.alloc(32, 7).toString('base64')}`;

const withPem = ({ publicKey, privateKey }: any) => ({
  privateKey,
  publicKey: publicKey.export({ type: 'spki', format: 'pem' }) as string,
});
export const ed25519 = withPem(generateKeyPairSync('ed25519'));
export const ecdsa = withPem(generateKeyPairSync('ec', { namedCurve: 'P-256' }));
export const rsa = withPem(generateKeyPairSync('rsa', { modulusLength: 2048 }));

interface Sample {
  source: any;
  type: string;
  privateKey?: any;
  /** The id that `id: 'evt_1'` must come back as, when it is not that. */
  id?: unknown;
  /** The default window in seconds. */
  window?: number;
  /** Only a token admits the request. */
  unsigned?: true;
  /** Fields are signed, and not the bytes. */
  signsFields?: true;
}

const derived = expect.stringMatching(/^[\da-f]{64}$/);
const RETENTION = 45 * 86_400;
const standard = { scheme: 'standard-webhooks', publicKey: ed25519.publicKey };

/** One working set-up for each scheme and each of its modes. */
export const SAMPLES: Record<string, Sample> = {
  stripe: { source: { scheme: 'stripe', secret }, type: 'invoice.paid', window: 300 },
  github: { source: { scheme: 'github', secret }, type: 'issues.opened' },
  standard: { source: { scheme: 'standard-webhooks', secret: whsec }, type: 'user.created', window: 300 },
  'standard-v1a': { source: standard, privateKey: ed25519.privateKey, type: 'user.created', window: 300 },
  'standard-v2a': {
    source: { ...standard, endpointId: 'ep_1' },
    privateKey: ed25519.privateKey,
    type: 'a.b',
    window: 300,
  },
  shopify: { source: { scheme: 'shopify', secret }, type: 'orders/create' },
  slack: { source: { scheme: 'slack', secret }, type: 'app_mention', window: 300 },
  'slack-command': { source: { scheme: 'slack', secret }, type: '/deploy', id: derived, window: 300 },
  'slack-action': { source: { scheme: 'slack', secret }, type: 'block_actions', id: derived, window: 300 },
  twilio: {
    source: { scheme: 'twilio', secret, publicUrl: PUBLIC_URL },
    type: 'message.sent',
    id: derived,
    signsFields: true,
  },
  paddle: { source: { scheme: 'paddle', secret }, type: 'customer.created', window: 300 },
  square: { source: { scheme: 'square', secret, url: `${PUBLIC_URL}/square` }, type: 'payment.created' },
  sendgrid: {
    source: { scheme: 'sendgrid', publicKey: ecdsa.publicKey },
    privateKey: ecdsa.privateKey,
    type: 'open',
    window: RETENTION,
  },
  linear: { source: { scheme: 'linear', secret }, type: 'Issue.create', id: derived, window: RETENTION },
  meta: { source: { scheme: 'meta', secret, verifyToken: 'word' }, type: 'messages', id: derived },
  zoom: { source: { scheme: 'zoom', secret }, type: 'meeting.started', id: derived, window: RETENTION },
  gitlab: { source: { scheme: 'gitlab', signingToken: whsec }, type: 'push', window: 300 },
  'gitlab-token': { source: { scheme: 'gitlab', token: secret }, type: 'push', unsigned: true },
  discord: {
    source: { scheme: 'discord', publicKey: ed25519.publicKey },
    privateKey: ed25519.privateKey,
    type: 'MODAL_SUBMIT',
    window: RETENTION,
  },
  'discord-event': {
    source: { scheme: 'discord', publicKey: ed25519.publicKey },
    privateKey: ed25519.privateKey,
    type: 'ENTITLEMENT_CREATE',
    id: derived,
    window: RETENTION,
  },
  adyen: {
    source: { scheme: 'adyen', secret: 'ab'.repeat(32) },
    type: 'CAPTURE',
    id: 'evt_1:CAPTURE:',
    signsFields: true,
  },
  hubspot: {
    source: { scheme: 'hubspot', secret, publicUrl: PUBLIC_URL },
    type: 'deal.creation',
    id: derived,
    window: 300,
  },
  'wechat-pay': {
    source: { scheme: 'wechat-pay', publicKey: rsa.publicKey, serial: 'PUB_KEY_ID_1', apiV3Key: 'k'.repeat(32) },
    privateKey: rsa.privateKey,
    type: 'TRANSACTION.SUCCESS',
    window: 300,
  },
  alipay: {
    source: { scheme: 'alipay', publicKey: rsa.publicKey, appId: '2000' },
    privateKey: rsa.privateKey,
    type: 'TRADE_SUCCESS',
    signsFields: true,
  },
  feishu: { source: { scheme: 'feishu', encryptKey: secret, verifyToken: 'word' }, type: 'im.message.receive_v1' },
  'feishu-token': { source: { scheme: 'feishu', verifyToken: 'word' }, type: 'im.message.receive_v1', unsigned: true },
  razorpay: { source: { scheme: 'razorpay', secret }, type: 'payment.captured' },
  hmac: { source: { scheme: 'hmac', secret }, type: 'a.b' },
  'hmac-custom': {
    source: { scheme: 'hmac', secret, header: 'X-Mac', algorithm: 'sha512', encoding: 'base64', prefix: 'sha512=' },
    type: 'a.b',
  },
  'hmac-timestamped': { source: { scheme: 'hmac-timestamped', secret }, type: 'a.b', window: 300 },
};

export const sourceOf = (name: string) => SAMPLES[name]!.source;

/** A request for a sample's source, signed at `NOW`. */
export function signed(name: string, input: object = {}, source = sourceOf(name)): SignedRequest {
  const { privateKey } = SAMPLES[name]!;
  const { headers, body, url } = signWebhook(source, {
    payload: {},
    timestamp: NOW,
    url: '/hook',
    privateKey,
    ...input,
  });
  return { method: 'POST', url: PUBLIC_URL + (url ?? '/hook'), headers, body: Buffer.from(body) };
}

/** Some schemes must read a body in order to sign it. */
export const signsAnyBytes = (name: string, contentType: string) =>
  !['adyen', 'alipay', 'wechat-pay', 'feishu-token'].includes(name) && !contentType.includes('nonsense');

/** Does what the HTTP edge does. Gives the request's content, or the rejection. */
export function receive(source: any, request: SignedRequest, nowMs = NOW): any {
  const scheme = bindScheme(source, 'sources.test');
  const standing = scheme.tolerance === 'retention' ? RETENTION * 1000 : scheme.tolerance;
  const clock = {
    nowMs,
    toleranceMs: source.tolerance === false ? (false as const) : (parseDuration(source.tolerance) ?? standing),
  };
  try {
    scheme.checkHeaders(request, clock);
    return scheme.verifier(source).verify(request, clock).read();
  } catch (error) {
    if (error instanceof WebhookRejection) return error;
    throw error;
  }
}

export function withHeaders(request: SignedRequest, headers: Record<string, string | undefined>): SignedRequest {
  return { ...request, headers: { ...request.headers, ...headers } };
}

/** The names that schemes look for, so that random bodies reach their branches. */
const FIELD_NAMES = (
  'id type event payload challenge entry changes messaging field notificationItems NotificationRequestItem amount ' +
  'additionalData hmacSignature resource ciphertext nonce encrypt header token webhookTimestamp plainToken command ' +
  'sign app_id charset notify_id ssl_check __proto__ constructor toString'
).split(' ');

const { value: oddJson } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 4 },
    fc.oneof(
      fc.constantFrom(null, true, 0, 1, 2, '', 'url_verification', 'endpoint.url_validation', '\0'),
      fc.string(),
    ),
    fc.array(tie('value'), { maxLength: 2 }),
    fc.dictionary(fc.constantFrom(...FIELD_NAMES), tie('value'), { maxKeys: 5 }),
  ),
}));

export const oddBody = fc.oneof(
  { weight: 4, arbitrary: oddJson.map((value) => Buffer.from(JSON.stringify(value))) },
  fc.uint8Array({ maxLength: 60 }).map((bytes) => Buffer.from(bytes)),
  fc
    .array(fc.tuple(fc.constantFrom(...FIELD_NAMES), fc.oneof(fc.string(), fc.constantFrom('1', '%', '%ff', '{'))))
    .map((fields) => Buffer.from(fields.map((field) => field.join('=')).join('&'))),
);

export const oddHeader = fc.oneof(
  fc.string(),
  fc.constantFrom(
    '',
    't=,v1=',
    't=1,v1=zz',
    'ts=1;h1=',
    'v1,',
    'v1a,AAAA',
    'sha256=',
    'v0=',
    '-1',
    '1e9',
    '9'.repeat(400),
    'é',
    'f'.repeat(128),
  ),
);

export const oddContentType = fc.constantFrom(
  'application/json',
  'application/x-www-form-urlencoded',
  'application/x-www-form-urlencoded; charset=gbk',
  'text/plain; charset=nonsense',
  'application/json; charset=utf-16le',
  'application/octet-stream',
);
