import { type KeyObject, X509Certificate, createCipheriv, createDecipheriv, randomBytes } from 'node:crypto';
import { decodeText } from '../body.js';
import { parseJson } from '../json.js';
import { eventInBody, isObject, requireObject, textAt, valueAt, withFields } from '../payload.js';
import { joinContent, pem, privateKeyOf, publicKeyOf, signWithKey, verifyWithKeys } from '../public-key.js';
import { WebhookRejection, quote } from '../rejection.js';
import { parseTimestamp, unixSeconds } from '../request.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';
import type { SchemeSettings } from '../settings.js';

export interface WeChatPayOptions {
  scheme: 'wechat-pay';
  /** The 32-character APIv3 key. */
  apiV3Key?: WebhookSecret;
  /** WeChat Pay's public key or platform certificate. */
  publicKey?: string | undefined;
  /** The `PUB_KEY_ID_…` of `publicKey`. A certificate brings its own serial. */
  serial?: string | undefined;
  /** Several keys by serial, for a rotation. */
  publicKeys?: Readonly<Record<string, string | undefined>> | undefined;
}

interface WeChatPayKeys {
  readonly bySerial: ReadonlyMap<string, KeyObject>;
  readonly apiV3Keys: readonly Buffer[];
}

const SIGNATURE_TYPE = 'WECHATPAY2-SHA256-RSA2048';
const TAG_LENGTH = 16;
const envelope = eventInBody('id', 'event_type');

const rsaKey = (text: string): KeyObject => publicKeyOf(text, 'rsa');

function aesKey(text: string): Buffer {
  if (Buffer.byteLength(text) !== 32) throw new Error('an APIv3 key has exactly 32 characters');
  return Buffer.from(text);
}

function serialOf(settings: SchemeSettings): string {
  const isCertificate = settings.optional('publicKey')?.includes('BEGIN CERTIFICATE');
  if (settings.has('serial') || !isCertificate) return settings.first('serial');
  return settings.first('publicKey', (text) => new X509Certificate(pem(text)).serialNumber);
}

/** A certificate's serial is a hex number, written with or without leading zeros. */
function normalSerial(serial: string): string {
  return serial.toUpperCase().replace(/^0+/, '');
}

function keys(settings: SchemeSettings): WeChatPayKeys {
  const entries = settings.has('publicKeys') ? settings.entries('publicKeys', rsaKey) : [];
  if (settings.has('publicKey') || entries.length === 0) {
    const key = settings.first('publicKey', rsaKey);
    entries.push([serialOf(settings), key]);
  }
  return {
    bySerial: new Map(entries.map(([serial, key]) => [normalSerial(serial), key])),
    apiV3Keys: settings.list('apiV3Key', aesKey),
  };
}

function signedContent(timestamp: string, nonce: string, body: string | Buffer): Buffer {
  return joinContent([`${timestamp}\n${nonce}\n`, body, '\n']);
}

function decrypt(resource: unknown, apiV3Keys: readonly Buffer[]): Buffer {
  const sealed = Buffer.from(textAt(resource, 'ciphertext') ?? '', 'base64');
  for (const key of apiV3Keys) {
    try {
      const decipher = createDecipheriv('aes-256-gcm', key, textAt(resource, 'nonce') ?? '', {
        authTagLength: TAG_LENGTH,
      });
      decipher.setAAD(Buffer.from(textAt(resource, 'associated_data') ?? '')).setAuthTag(sealed.subarray(-TAG_LENGTH));
      return Buffer.concat([decipher.update(sealed.subarray(0, -TAG_LENGTH)), decipher.final()]);
    } catch {
      continue;
    }
  }
  throw new WebhookRejection(
    'signature-mismatch',
    'The signature holds, but the resource does not decrypt: check apiV3Key.',
  );
}

function encrypt(resource: unknown, key: Buffer): object {
  const nonce = randomBytes(6).toString('hex');
  const cipher = createCipheriv('aes-256-gcm', key, nonce);
  const sealed = Buffer.concat([cipher.update(JSON.stringify(resource)), cipher.final(), cipher.getAuthTag()]);
  return { algorithm: 'AEAD_AES_256_GCM', ciphertext: sealed.toString('base64'), associated_data: '', nonce };
}

export const wechatPay: WebhookScheme<WeChatPayKeys> = {
  name: 'wechat-pay',
  optionNames: ['apiV3Key', 'publicKey', 'serial', 'publicKeys'],
  keys,
  refusalBody: (message) => ({ code: 'FAIL', message }),
  checkHeaders(request) {
    for (const name of ['wechatpay-signature', 'wechatpay-nonce', 'wechatpay-serial']) request.header(name);
    const type = request.headers['wechatpay-signature-type'] || SIGNATURE_TYPE;
    if (type !== SIGNATURE_TYPE) {
      throw new WebhookRejection('malformed-signature', `The signature type ${quote(type)} is not ${SIGNATURE_TYPE}.`);
    }
    if (request.header('wechatpay-signature').startsWith('WECHATPAY/SIGNTEST/')) {
      throw new WebhookRejection('signature-mismatch', 'This is a probe by WeChat Pay, which is meant to be refused.');
    }
  },
  signedAt: (request) => parseTimestamp(request.header('wechatpay-timestamp')),
  verify(request, { bySerial }) {
    const serial = request.header('wechatpay-serial');
    const key = bySerial.get(normalSerial(serial));
    if (!key)
      throw new WebhookRejection('unknown-sender', `No key has the serial ${quote(serial)}: add it to publicKeys.`);
    const content = signedContent(
      request.header('wechatpay-timestamp'),
      request.header('wechatpay-nonce'),
      request.body,
    );
    return verifyWithKeys([key], content, request.header('wechatpay-signature'));
  },
  read(request, { apiV3Keys }) {
    if (request.body.length === 0) return [];
    const body = requireObject(request.payload);
    const resource = parseJson(decodeText(decrypt(requireObject(body.resource, 'The resource'), apiV3Keys)));
    return { ...envelope.read(request), payload: { ...body, resource } };
  },
  compose: (payload, details) =>
    envelope.compose(valueAt(payload, 'resource') === undefined ? { resource: payload } : payload, details),
  sign(request, settings, details) {
    const resource = valueAt(request.payload, 'resource');
    const body =
      isObject(resource) && resource.ciphertext === undefined
        ? JSON.stringify(
            withFields(request.payload, { resource: encrypt(resource, settings.first('apiV3Key', aesKey)) }),
          )
        : undefined;
    const timestamp = unixSeconds(details.timestampMs);
    const nonce = randomBytes(16).toString('hex');
    const usesList = settings.has('publicKeys') && !settings.has('serial');
    const privateKey = privateKeyOf(details, 'rsa');
    const content = signedContent(timestamp, nonce, body ?? request.body);
    const signature = signWithKey(privateKey, content);
    const listed = usesList ? settings.entries('publicKeys', rsaKey) : [];
    const serial = listed.find(([, key]) => verifyWithKeys([key], content, signature))?.[0] ?? listed[0]?.[0];
    return {
      body,
      headers: {
        'wechatpay-serial': serial ?? serialOf(settings),
        'wechatpay-timestamp': timestamp,
        'wechatpay-nonce': nonce,
        'wechatpay-signature-type': SIGNATURE_TYPE,
        'wechatpay-signature': signature,
      },
    };
  },
};
