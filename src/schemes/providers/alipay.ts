import type { KeyObject } from 'node:crypto';
import { FORM_TYPE, type FormField, charsetOf, decodeFields, formBytes, formObject } from '../body.js';
import { textAt, toForm, valueAt, withFields } from '../payload.js';
import { privateKeyOf, publicKeyOf, signWithKey, verifyWithKeys } from '../public-key.js';
import { WebhookRejection, quote } from '../rejection.js';
import { KIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';

export interface AlipayOptions {
  scheme: 'alipay';
  /** Alipay's public key, not the app's: base64, PEM or its certificate. */
  publicKey?: WebhookSecret;
  /** The app's id. One key may sign for several apps, so a notification for another app is refused. */
  appId?: string | undefined | readonly (string | undefined)[];
}

interface AlipayKeys {
  readonly publicKeys: readonly KeyObject[];
  readonly appIds: readonly string[];
}

const CHINA_OFFSET_MS = 8 * 3_600_000;

/** The fields as bytes, since a GBK notification is signed in GBK. */
function fieldsOf(body: Buffer): Map<string, string> {
  const list = formBytes(body);
  const fields = new Map(list);
  // Nothing is escaped in the signed text, so an id that swallowed its neighbour would still verify.
  if (fields.size < list.length || fields.get('notify_id')?.includes('&') || list.some(([name]) => /[&=]/.test(name))) {
    throw new WebhookRejection('malformed-signature', 'The form repeats a field, or runs two fields together.');
  }
  return fields;
}

function signedContent(fields: Iterable<FormField>, omitted: readonly string[]): Buffer {
  const signed = [...fields].filter(([name]) => !omitted.includes(name)).sort(([a], [b]) => (a < b ? -1 : 1));
  return Buffer.from(signed.map(([name, value]) => `${name}=${value}`).join('&'), 'latin1');
}

export const alipay: WebhookScheme<AlipayKeys> = {
  name: 'alipay',
  bodyLimit: 128 * KIB,
  tolerance: false,
  optionNames: ['publicKey', 'appId'],
  acknowledgement: { status: 200, body: 'success' },
  refusalBody: () => 'fail',
  keys: (settings) => ({
    publicKeys: settings.list('publicKey', (text) => publicKeyOf(text, 'rsa')),
    appIds: settings.list('appId'),
  }),
  verify({ body }, { publicKeys, appIds }) {
    const fields = fieldsOf(body);
    const signature = fields.get('sign');
    if (!signature) throw new WebhookRejection('missing-header', 'The form has no sign field.');
    const matchesWithout = (...omitted: string[]): boolean =>
      verifyWithKeys(publicKeys, signedContent(fields, omitted), signature);
    if (!matchesWithout('sign', 'sign_type') && !matchesWithout('sign')) return false;
    const appId = fields.get('app_id') ?? '';
    if (appIds.includes(appId)) return true;
    throw new WebhookRejection('unknown-sender', `The notification is for app_id ${quote(appId)}: check appId.`);
  },
  mismatchHint: () => "publicKey must be Alipay's key and not the app's, and the app must sign with RSA2.",
  verifiedAt: ({ body }) => Date.parse(`${fieldsOf(body).get('notify_time')?.replace(' ', 'T')}+08:00`),
  read({ body, headers }) {
    const fields = fieldsOf(body);
    const payload = formObject(decodeFields([...fields], fields.get('charset') || charsetOf({ headers, body })));
    const type = textAt(payload, 'trade_status') ?? textAt(payload, 'notify_type');
    return { id: textAt(payload, 'notify_id'), type, payload };
  },
  compose(payload, { id, type, timestampMs }) {
    const time = new Date(timestampMs + CHINA_OFFSET_MS).toISOString().slice(0, 19).replace('T', ' ');
    const typeField = type?.startsWith('TRADE_') || valueAt(payload, 'trade_status') ? 'trade_status' : 'notify_type';
    return toForm(
      withFields(payload, { notify_id: id, [typeField]: type, notify_time: valueAt(payload, 'notify_time') ?? time }),
    );
  },
  sign({ body }, settings, details) {
    const pairs = body
      .toString()
      .split('&')
      .filter((pair) => !/^sign(?:_type)?=/.test(pair));
    if (!fieldsOf(body).has('app_id')) pairs.push(toForm({ app_id: settings.first('appId') }).toString());
    const form = pairs.join('&');
    const sign = signWithKey(privateKeyOf(details, 'rsa'), signedContent(formBytes(Buffer.from(form)), []));
    return {
      headers: { 'content-type': FORM_TYPE },
      body: `${form}&${toForm({ sign_type: 'RSA2', sign }).toString()}`,
    };
  },
};
