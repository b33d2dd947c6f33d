/** The Standard Webhooks signature, for both directions. */
import { WebhookInputError } from '../common/errors.js';
import { hmac } from './hmac.js';

const BASE64 = /^(?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{2}(?:==)?|[A-Za-z\d+/]{3}=?)?$/;

/** The HMAC key of a secret. Throws a `WebhookInputError` that does not show it. */
export function standardKey(secret: string): Buffer {
  const encoded = typeof secret === 'string' ? secret.trim().replace(/^whsec_/, '') : '';
  if (encoded === '' || !BASE64.test(encoded)) {
    throw new WebhookInputError('a Standard Webhooks secret is base64, with or without "whsec_" before it.');
  }
  return Buffer.from(encoded, 'base64');
}

/** One `v1,…` entry of the `webhook-signature` header. */
export function standardSignature(key: Buffer, id: string, timestamp: string, body: Buffer): string {
  return `v1,${hmac('sha256', key, [`${id}.${timestamp}.`, body], 'base64')}`;
}
