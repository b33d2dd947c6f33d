import { createCipheriv, createDecipheriv, createSecretKey, randomBytes, type KeyObject } from 'node:crypto';
import { WebhookConfigError } from '../common/errors.js';
import { keyOf } from '../common/keys.js';

const CIPHER = 'aes-256-gcm';
const IV_BYTES = 12;
const TAG_BYTES = 16;
export const KEY_ID_LENGTH = 8;

/** Encrypts what is stored. A sealed value is `keyId.base64(iv, ciphertext, tag)`, and opens only for its own row. */
export class SecretBox {
  private readonly keys = new Map<string, KeyObject>();
  private readonly newestId: string;

  constructor(encryptionKey: unknown, label = 'outbound.encryptionKey') {
    const given = [encryptionKey].flat();
    for (const [index, text] of (given.length > 0 ? given : [undefined]).entries()) {
      if (typeof text !== 'string' || !/^[\w+/-]{43}=?$/.test(text.trim())) {
        throw new WebhookConfigError(
          `${label}${Array.isArray(encryptionKey) ? `[${index}]` : ''} ${text ? 'is not' : 'is not set: it must be'} 32 bytes in base64. Make a key with \`npx hookline keygen\`.`,
        );
      }
      const key = Buffer.from(text, 'base64');
      this.keys.set(keyOf('encryption key', key.toString('hex')).slice(0, KEY_ID_LENGTH), createSecretKey(key));
    }
    this.newestId = [...this.keys.keys()][0]!;
  }

  seal(value: object, rowId: string): string {
    const iv = randomBytes(IV_BYTES);
    const cipher = createCipheriv(CIPHER, this.keys.get(this.newestId)!, iv).setAAD(Buffer.from(rowId));
    return `${this.newestId}.${Buffer.concat([iv, cipher.update(JSON.stringify(value)), cipher.final(), cipher.getAuthTag()]).toString('base64')}`;
  }

  open<Value>(sealed: string, rowId: string): Value {
    const [keyId, encoded] = sealed.split('.') as [string, string];
    const key = this.keys.get(keyId);
    if (!key)
      throw new WebhookConfigError(
        `The secret of ${rowId} is encrypted with a key that is not in outbound.encryptionKey. Add the earlier key to the list.`,
      );
    const bytes = Buffer.from(encoded, 'base64');
    const decipher = createDecipheriv(CIPHER, key, bytes.subarray(0, IV_BYTES), { authTagLength: TAG_BYTES });
    decipher.setAAD(Buffer.from(rowId)).setAuthTag(bytes.subarray(-TAG_BYTES));
    return JSON.parse(
      Buffer.concat([decipher.update(bytes.subarray(IV_BYTES, -TAG_BYTES)), decipher.final()]).toString(),
    ) as Value;
  }

  hasKey(keyId: string): boolean {
    return this.keys.has(keyId);
  }

  usesNewestKey(sealed: string): boolean {
    return sealed.startsWith(`${this.newestId}.`);
  }
}
