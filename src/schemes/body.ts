import { isUtf8 } from 'node:buffer';
import { TextDecoder } from 'node:util';
import type { SignedRequest, WebhookHeaders } from './contract.js';
import { parseJson } from './json.js';
import { WebhookRejection, quote } from './rejection.js';

export const FORM_TYPE = 'application/x-www-form-urlencoded';
export const MAX_FORM_FIELDS = 10_000;

export type FormField = readonly [name: string, value: string];
type Message = Pick<SignedRequest, 'headers' | 'body'>;

const JSON_CONTENT = /^[^;]*[/+]json\s*(?:;|$)/i;
const FORM_CONTENT = /^\s*application\/x-www-form-urlencoded\s*(?:;|$)/i;
const CHARSET = /;\s*charset\s*=\s*["']?([^\s"';]+)/i;
const JSON_START = /^\s*[{[]/;
// A form value may begin with U+FEFF, so the mark is dropped only at the start of a body.
const KEEP_BOM = { ignoreBOM: true };
const UTF8 = new TextDecoder('utf-8', KEEP_BOM);

/**
 * JSON, whatever the content type says; a form as an object, with a list for a repeated name; anything else as text.
 * An empty body that is labelled as JSON is an empty object. Throws a `WebhookRejection` with status 400.
 */
export function parseBody({ headers, body }: Message): unknown {
  const charset = charsetOf({ headers, body });
  const text = decodeText(body, charset);
  if (decoderFor(charset) !== UTF8) refuseRelabelled(body, text, hasFormType(headers));
  if (JSON_CONTENT.test(headers['content-type'] ?? '')) return text.trim() === '' ? {} : parseJson(text);
  const looksLikeJson = JSON_START.test(text);
  if (hasFormType(headers)) return looksLikeJson ? parseJson(text) : formObject(formFields({ headers, body }));
  if (!looksLikeJson) return text;
  // A body that is labelled as text may start with a bracket and still be text.
  return parseJson(text, headers['content-type'] ? text : undefined);
}

/**
 * The content type is not signed. Under another charset, text inside the strings of a signed JSON body could become
 * fields of its own: the body reads as a form, or a character swallows the backslash before a quote.
 */
function refuseRelabelled(body: Buffer, text: string, isFormType: boolean): void {
  // JSON in UTF-8 holds neither NUL nor ESC, as UTF-16 and ISO 2022 do.
  if (!isUtf8(body) || body.includes(0) || body.includes(0x1b)) return;
  const asUtf8 = decodeText(body);
  if (!JSON_START.test(asUtf8)) return;
  const escapes = (json: string): number => json.length - json.replaceAll('\\', '').length;
  if (JSON_START.test(text) ? escapes(text) < escapes(asUtf8) : isFormType)
    throw new WebhookRejection(
      'unreadable-body',
      'The body is JSON in UTF-8, but its content type names another charset.',
    );
}

export function decodeText(bytes: Buffer, charset?: string): string {
  const text = decoderFor(charset).decode(bytes);
  return text.charCodeAt(0) === 0xfeff ? text.slice(1) : text;
}

export function hasFormType(headers: WebhookHeaders): boolean {
  return FORM_CONTENT.test(headers['content-type'] ?? '');
}

/** Whether `parseBody` reads this as a form. curl labels JSON as a form unless told otherwise. */
export function isForm({ headers, body }: Message): boolean {
  return hasFormType(headers) && !JSON_START.test(decodeText(body, charsetOf({ headers, body })));
}

export function formFields({ headers, body }: Message): FormField[] {
  return decodeFields(formBytes(body), charsetOf({ headers, body }));
}

/** A form's fields with their escapes undone and their charset not yet applied: one character to a byte. */
export function formBytes(body: Buffer): FormField[] {
  const pairs = body
    .toString('latin1')
    .replace(/^\xef\xbb\xbf/, '')
    .split('&', MAX_FORM_FIELDS + 1);
  if (pairs.length > MAX_FORM_FIELDS) {
    throw new WebhookRejection('unreadable-body', `The form has more than ${MAX_FORM_FIELDS} fields.`);
  }
  return pairs.filter(Boolean).map((pair) => {
    const [name, value = ''] = splitOnce(pair, '=');
    return [unescapeBytes(name), unescapeBytes(value)];
  });
}

export function decodeFields(fields: readonly FormField[], charset: string | undefined): FormField[] {
  const decoder = decoderFor(charset);
  const decode = (bytes: string): string => decoder.decode(Buffer.from(bytes, 'latin1'));
  return fields.map(([name, value]) => [decode(name), decode(value)]);
}

export function groupFields(fields: Iterable<FormField>): Map<string, string[]> {
  const groups = new Map<string, string[]>();
  for (const [name, value] of fields) {
    const values = groups.get(name);
    if (values) values.push(value);
    else groups.set(name, [value]);
  }
  return groups;
}

/** `Object.fromEntries` defines own properties, so a field named `__proto__` stays a field. */
export function formObject(fields: Iterable<FormField>): Record<string, string | string[]> {
  return Object.fromEntries(
    Array.from(groupFields(fields), ([name, values]) => [name, values.length === 1 ? values[0]! : values]),
  );
}

/** The content type's charset. An unknown name, such as `utf8mb4` or `binary`, is ignored on a body that is UTF-8. */
export function charsetOf({ headers, body }: Message): string | undefined {
  const charset = CHARSET.exec(headers['content-type'] ?? '')?.[1];
  return findDecoder(charset) || !isUtf8(body) ? charset : undefined;
}

export function splitOnce(text: string, separator: string): [string, string?] {
  const at = text.indexOf(separator);
  return at === -1 ? [text] : [text.slice(0, at), text.slice(at + separator.length)];
}

function unescapeBytes(text: string): string {
  // `unescape` gives one character to a byte, and would also read `%uXXXX`.
  return unescape(text.replaceAll('+', ' ').replaceAll('%u', '%25u'));
}

function decoderFor(charset: string | undefined): TextDecoder {
  const decoder = findDecoder(charset);
  if (decoder) return decoder;
  throw new WebhookRejection('unreadable-body', `The charset ${quote(charset!)} is unknown: send UTF-8.`);
}

function findDecoder(charset: string | undefined): TextDecoder | undefined {
  if (charset === undefined || /^utf-?8$/i.test(charset)) return UTF8;
  try {
    return new TextDecoder(charset, KEEP_BOM);
  } catch {
    return undefined;
  }
}
