import { randomBytes } from 'node:crypto';
import { standardKey } from '../schemes/standard-webhooks.js';

export const SECRET_HINT = 'printable text of at most 512 characters that is not blank, and no whsk_ or whpk_ key';
/** Half of an Ed25519 pair. Its owner expects `v1a` signatures, and only `v1` is sent. */
const ASYMMETRIC_KEY = /^\s*wh[sp]k_/;

export function newSecret(): string {
  return `whsec_${randomBytes(32).toString('base64')}`;
}

/** Base64 is decoded, as Standard Webhooks libraries do. An imported secret in another form is used as text. */
export function signingKey(secret: string): Buffer {
  try {
    return standardKey(secret);
  } catch {
    return Buffer.from(secret);
  }
}

/** Accepts what a customer already verifies with, however weak. `whsec_` alone means that the value went missing. */
export function isSecret(value: unknown): value is string {
  return (
    typeof value === 'string' &&
    /^\P{Cc}{1,512}$/u.test(value) &&
    !/^(whsec_)?$/.test(value.trim()) &&
    !ASYMMETRIC_KEY.test(value)
  );
}

export const CHOSEN_SECRET_HINT =
  "'whsec_' and base64, or other printable text, of 8 to 512 characters, and no whsk_ or whpk_ key";

/** For a secret that a customer types in: it is not short, and a `whsec_` one works in Standard Webhooks libraries. */
export function isChosenSecret(value: unknown): boolean {
  if (!isSecret(value) || [...value].length < 8) return false;
  return !value.startsWith('whsec_') || !signingKey(value).equals(Buffer.from(value));
}
