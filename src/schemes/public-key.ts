import { type KeyObject, createPrivateKey, createPublicKey, sign, verify } from 'node:crypto';
import { WebhookInputError } from '../common/errors.js';
import { type HeaderFormat, type SignedContent, headerChecks, timestampFor } from './hmac.js';
import type { SigningDetails, WebhookScheme } from './scheme.js';

export type KeyType = 'ed25519' | 'ec' | 'rsa';

const KEY_NAMES = { ed25519: 'an Ed25519', ec: 'an ECDSA', rsa: 'an RSA' } as const;
const ED25519_SPKI_PREFIX = Buffer.from('302a300506032b6570032100', 'hex');
const ED25519_PKCS8_PREFIX = Buffer.from('302e020100300506032b657004220420', 'hex');
const CACHE_SIZE = 1_000;
// `resolve` supplies keys as text on every request, and parsing one costs more than verifying with it.
const parsedKeys = new Map<string, KeyObject>();

/** Takes PEM, a certificate or base64 SPKI; for Ed25519 also the 32 bytes in hex or after `whpk_`. */
export function publicKeyOf(text: string, type: KeyType): KeyObject {
  const key = parsedKeys.get(text) ?? attempt(() => parsePublicKey(text.trim()));
  if (key?.asymmetricKeyType !== type) {
    throw new Error(`it is not ${KEY_NAMES[type]} public key. Copy it again from the provider`);
  }
  parsedKeys.delete(text);
  parsedKeys.set(text, key);
  if (parsedKeys.size > CACHE_SIZE) parsedKeys.delete(parsedKeys.keys().next().value!);
  return key;
}

function parsePublicKey(text: string): KeyObject {
  if (text.includes('-----BEGIN')) return createPublicKey(pem(text));
  const bytes = keyBytes(text);
  const key = bytes.length === 32 ? Buffer.concat([ED25519_SPKI_PREFIX, bytes]) : bytes;
  return createPublicKey({ key, format: 'der', type: 'spki' });
}

/** The key that `signWebhook` was given: a `KeyObject`, PEM, base64 PKCS#8, or an Ed25519 seed. */
export function privateKeyOf({ privateKey }: SigningDetails, type: KeyType): KeyObject {
  const key = typeof privateKey === 'string' ? attempt(() => parsePrivateKey(privateKey.trim())) : privateKey;
  if (key?.type === 'private' && key.asymmetricKeyType === type) return key;
  throw new WebhookInputError(
    `This scheme signs with ${KEY_NAMES[type]} private key: give one as privateKey, and its public key to the source.`,
  );
}

function parsePrivateKey(text: string): KeyObject {
  if (text.includes('-----BEGIN')) return createPrivateKey(pem(text));
  const bytes = keyBytes(text);
  const isSeed = bytes.length === 32 || bytes.length === 64;
  const key = isSeed ? Buffer.concat([ED25519_PKCS8_PREFIX, bytes.subarray(0, 32)]) : bytes;
  return createPrivateKey({ key, format: 'der', type: 'pkcs8' });
}

/** Environment files often hold a PEM on one line, with its line breaks spelled `\n`. */
export function pem(text: string): string {
  return text.replaceAll('\\n', '\n');
}

function keyBytes(text: string): Buffer {
  return /^[\da-f]{64}$/i.test(text) ? Buffer.from(text, 'hex') : Buffer.from(text.replace(/^wh[ps]k_/, ''), 'base64');
}

function attempt(parse: () => KeyObject): KeyObject | undefined {
  try {
    return parse();
  } catch {
    return undefined;
  }
}

export function rawEd25519(key: KeyObject): Buffer {
  return key.export({ format: 'der', type: 'spki' }).subarray(ED25519_SPKI_PREFIX.length);
}

export function joinContent(content: SignedContent): Buffer {
  return Buffer.concat(content.map((part) => (typeof part === 'string' ? Buffer.from(part) : part)));
}

/** The hash follows from the key and never from the request. */
function hashFor(key: KeyObject): string | null {
  return key.asymmetricKeyType === 'ed25519' ? null : 'sha256';
}

export function verifyWithKeys(
  keys: readonly KeyObject[],
  content: Buffer,
  signature: string,
  encoding: 'hex' | 'base64' = 'base64',
): boolean {
  const bytes = Buffer.from(signature, encoding);
  // Node skips what it cannot decode, which would admit a signature with junk in it.
  if (bytes.toString(encoding) !== (encoding === 'hex' ? signature.toLowerCase() : signature)) return false;
  return keys.some((key) => verify(hashFor(key), content, key, bytes));
}

export function signWithKey(key: KeyObject, content: Buffer, encoding: 'hex' | 'base64' = 'base64'): string {
  return sign(hashFor(key), content, key).toString(encoding);
}

/** Verifying and signing for a provider that signs `timestamp + body` with a private key. */
export function publicKeySigning(
  type: KeyType,
  format: HeaderFormat,
  encoding: 'hex' | 'base64',
): Omit<WebhookScheme<readonly KeyObject[]>, 'name'> {
  return {
    ...headerChecks(format),
    optionNames: ['publicKey'],
    keys: (settings) => settings.list('publicKey', (text) => publicKeyOf(text, type)),
    verify(request, keys) {
      const { signatures, timestamp } = format.parse(request);
      return verifyWithKeys(keys, joinContent([timestamp, request.body]), signatures[0]!, encoding);
    },
    sign({ body }, _settings, details) {
      const timestamp = timestampFor(format, details);
      const signature = signWithKey(privateKeyOf(details, type), joinContent([timestamp, body]), encoding);
      return { headers: format.write(signature, timestamp) };
    },
  };
}
