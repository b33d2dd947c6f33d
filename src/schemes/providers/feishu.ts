import { createCipheriv, createDecipheriv, createHash, randomBytes } from 'node:crypto';
import { decodeText } from '../body.js';
import type { WebhookReply } from '../contract.js';
import { safeEqual } from '../hmac.js';
import { parseJson } from '../json.js';
import { type JsonObject, objectBody, requireObject, textAt, valueAt, withFields } from '../payload.js';
import { WebhookRejection } from '../rejection.js';
import { type SchemeRequest, unixSeconds } from '../request.js';
import { KIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';
import type { SchemeSettings } from '../settings.js';

export interface FeishuOptions {
  scheme: 'feishu';
  /** The encrypt key. With it, every event must be signed. */
  encryptKey?: WebhookSecret;
  /** The verification token. The handshake needs it, and without `encryptKey` it is the only check. */
  verifyToken?: WebhookSecret;
}

interface FeishuKeys {
  readonly encryptKeys: readonly string[];
  readonly verifyTokens: readonly string[];
}

const SIGNATURE = 'x-lark-signature';
const TIMESTAMP = 'x-lark-request-timestamp';
const NONCE = 'x-lark-request-nonce';
const BLOCK = 16;
const HANDSHAKE_LIMIT = 4 * KIB;

function keys(settings: SchemeSettings): FeishuKeys {
  return {
    encryptKeys: settings.has('encryptKey') || !settings.has('verifyToken') ? settings.list('encryptKey') : [],
    verifyTokens: settings.has('verifyToken') ? settings.list('verifyToken') : [],
  };
}

function signatureOf(timestamp: string, nonce: string, key: string, body: string | Buffer): string {
  return createHash('sha256')
    .update(timestamp + nonce + key)
    .update(body)
    .digest('hex');
}

function signingKey(request: SchemeRequest, { encryptKeys }: FeishuKeys): string | undefined {
  return encryptKeys.find((key) =>
    safeEqual(
      request.header(SIGNATURE).toLowerCase(),
      signatureOf(request.header(TIMESTAMP), request.header(NONCE), key, request.body),
    ),
  );
}

const aesKey = (key: string): Buffer => createHash('sha256').update(key).digest();

function decrypt(payload: unknown, key: string): JsonObject {
  const sealed = Buffer.from(textAt(payload, 'encrypt') ?? '', 'base64');
  // The padding is cut and not checked: a check would tell a stranger about unsigned ciphertext.
  const decipher = createDecipheriv('aes-256-cbc', aesKey(key), sealed.subarray(0, BLOCK)).setAutoPadding(false);
  const padded = Buffer.concat([decipher.update(sealed.subarray(BLOCK)), decipher.final()]);
  return requireObject(parseJson(decodeText(padded.subarray(0, -padded.at(-1)!))));
}

function encrypt(plain: string | Buffer, key: string): string {
  const iv = randomBytes(BLOCK);
  const cipher = createCipheriv('aes-256-cbc', aesKey(key), iv);
  return JSON.stringify({ encrypt: Buffer.concat([iv, cipher.update(plain), cipher.final()]).toString('base64') });
}

function hasToken(event: unknown, { verifyTokens }: FeishuKeys): boolean {
  const given = textAt(event, 'header.token') ?? textAt(event, 'token');
  return verifyTokens.some((token) => safeEqual(given, token));
}

function challengeReply(event: JsonObject): WebhookReply | undefined {
  return event.type === 'url_verification' ? { status: 200, body: { challenge: event.challenge } } : undefined;
}

/** Every failure on this path looks the same. */
function unsignedChallenge(request: SchemeRequest, keys: FeishuKeys): WebhookReply {
  for (const key of request.body.length <= HANDSHAKE_LIMIT ? keys.encryptKeys : []) {
    try {
      const event = decrypt(request.payload, key);
      const reply = hasToken(event, keys) && challengeReply(event);
      if (reply) return reply;
    } catch {
      continue;
    }
  }
  throw new WebhookRejection(
    'missing-header',
    `The ${SIGNATURE} header is missing, and the body is no URL verification for this encryptKey and verifyToken.`,
  );
}

export const feishu: WebhookScheme<FeishuKeys> = {
  name: 'feishu',
  bodyLimit: 512 * KIB,
  tolerance: false,
  optionNames: ['encryptKey', 'verifyToken'],
  credentials: { fields: ['token', 'header.token'] },
  keys,
  unsignedHandshake: {
    isPossible: ({ headers }) => headers[SIGNATURE] === undefined,
    answer: (request, keys) => (keys.encryptKeys.length > 0 ? unsignedChallenge(request, keys) : undefined),
  },
  // Card callbacks may send a time that is no number, which matters only when a window is set.
  signedAt: (request) => (request.headers[SIGNATURE] === undefined ? null : Number(request.header(TIMESTAMP)) * 1000),
  verify: (request, keys) =>
    keys.encryptKeys.length > 0 ? signingKey(request, keys) !== undefined : hasToken(request.payload, keys),
  mismatchHint: (_request, { encryptKeys }) =>
    encryptKeys.length > 0 ? 'Check encryptKey.' : 'Check verifyToken, and set encryptKey if the app has one.',
  read(request, keys) {
    const key = valueAt(request.payload, 'encrypt') === undefined ? undefined : signingKey(request, keys);
    const payload = key ? decrypt(request.payload, key) : objectBody(request);
    const handshake = challengeReply(payload);
    if (handshake && keys.verifyTokens.length > 0 && !hasToken(payload, keys)) {
      throw new WebhookRejection('signature-mismatch', "The URL verification's token does not match verifyToken.");
    }
    if (handshake) return { handshake };
    return {
      id: textAt(payload, 'header.event_id') ?? textAt(payload, 'uuid'),
      type: textAt(payload, 'header.event_type') ?? textAt(payload, 'event.type'),
      payload,
    };
  },
  compose: (payload, { id, type }) =>
    withFields(
      payload,
      valueAt(payload, 'uuid')
        ? { uuid: id, 'event.type': type }
        : { 'header.event_id': id, 'header.event_type': type },
    ),
  sign(request, settings, { timestampMs }) {
    const own = keys(settings);
    const [key] = own.encryptKeys;
    if (key === undefined) {
      const path = valueAt(request.payload, 'header') ? 'header.token' : 'token';
      return { body: JSON.stringify(withFields(request.payload, { [path]: own.verifyTokens[0] })) };
    }
    const body = encrypt(request.body, key);
    const timestamp = unixSeconds(timestampMs);
    const nonce = randomBytes(8).toString('hex');
    return {
      body,
      headers: { [TIMESTAMP]: timestamp, [NONCE]: nonce, [SIGNATURE]: signatureOf(timestamp, nonce, key, body) },
    };
  },
};
