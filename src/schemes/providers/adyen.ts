import { hmac, safeEqual } from '../hmac.js';
import {
  type JsonObject,
  batchItems,
  bodyId,
  objectBody,
  requireObject,
  textAt,
  valueAt,
  withFields,
} from '../payload.js';
import { WebhookRejection } from '../rejection.js';
import { KIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';
import { itemId } from './adyen-identity.js';

export interface AdyenOptions {
  scheme: 'adyen';
  /** The HMAC key, in hex. */
  secret?: WebhookSecret;
}

const SIGNATURE = 'additionalData.hmacSignature';
const SIGNED_FIELDS = [
  'pspReference',
  'originalReference',
  'merchantAccountCode',
  'merchantReference',
  'amount.value',
  'amount.currency',
  'eventCode',
  'success',
];

function hexKey(text: string): Buffer {
  if (!/^(?:[\da-f]{2})+$/i.test(text)) throw new Error('an Adyen HMAC key is an even number of hex digits');
  return Buffer.from(text, 'hex');
}

function itemsOf(payload: unknown): JsonObject[] | undefined {
  const items = valueAt(payload, 'notificationItems');
  if (!Array.isArray(items)) return undefined;
  return items.map((item) => requireObject(valueAt(item, 'NotificationRequestItem'), 'A NotificationRequestItem'));
}

function signedText(item: JsonObject): string {
  return SIGNED_FIELDS.map((path) => {
    const value = valueAt(item, path) ?? '';
    // Nothing is escaped, so a colon in a second field would let a forger move the borders between fields.
    if (typeof value === 'object' || (path !== 'merchantReference' && String(value).includes(':'))) {
      throw new WebhookRejection('malformed-signature', `An item's ${path} is not a plain value.`);
    }
    return String(value);
  }).join(':');
}

function matches(signature: string | undefined, content: string | Buffer, keys: readonly Buffer[]): boolean {
  return keys.some((key) => safeEqual(signature, hmac('sha256', key, [content], 'base64')));
}

export const adyen: WebhookScheme<readonly Buffer[]> = {
  name: 'adyen',
  bodyLimit: 512 * KIB,
  acknowledgement: { status: 200, body: '[accepted]' },
  keys: (settings) => settings.list('secret', hexKey),
  verify(request, keys) {
    // Platform webhooks sign the whole body.
    const header = request.headers.hmacsignature;
    if (header) return matches(header, request.body, keys);
    const items = itemsOf(request.payload);
    if (!items?.length || items.some((item) => !textAt(item, SIGNATURE))) {
      throw new WebhookRejection(
        'missing-header',
        `There is no HmacSignature header, and no notificationItems that each have ${SIGNATURE}.`,
      );
    }
    return items.every((item) => matches(textAt(item, SIGNATURE), signedText(item), keys));
  },
  read(request) {
    const payload = objectBody(request);
    const events = itemsOf(payload)?.map((item) => ({
      id: itemId(item),
      type: textAt(item, 'eventCode'),
      payload: item,
    }));
    return events ?? { id: bodyId(request), type: textAt(payload, 'type') ?? textAt(payload, 'eventType'), payload };
  },
  compose(payload, { id, type }) {
    if (itemsOf(payload)) return payload;
    // The webhooks of platforms, and of classic platforms, have no envelope.
    if (valueAt(payload, 'data')) return withFields(payload, { type });
    if (valueAt(payload, 'eventType') ?? valueAt(payload, 'content')) {
      return withFields(payload, { pspReference: id, eventType: type });
    }
    const items = batchItems(withFields(payload, { pspReference: id, eventCode: type }));
    return { live: 'false', notificationItems: items.map((item) => ({ NotificationRequestItem: item })) };
  },
  sign({ body, payload }, settings) {
    const sign = (content: string | Buffer): string =>
      hmac('sha256', settings.first('secret', hexKey), [content], 'base64');
    const notificationItems = itemsOf(payload)?.map((item) => ({
      NotificationRequestItem: withFields(item, { [SIGNATURE]: sign(signedText(item)) }),
    }));
    if (!notificationItems) return { headers: { hmacsignature: sign(body) } };
    return { body: JSON.stringify(withFields(payload, { notificationItems })) };
  },
};
