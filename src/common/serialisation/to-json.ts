import { types } from 'node:util';
import { messageOf, WebhookInputError } from '../errors.js';
import { isRecord } from '../validation.js';
import { decorated, fieldsOf, hasToJson, type Fields } from './class-fields.js';

const LONGEST_PATH = 300;
const ADVICE: Record<string, string> = {
  Set: 'Make it an array',
  Map: 'Make it an object',
  Promise: 'Await it first',
};

/** Gathers the keys that lead to the value on its way out, so that good data pays nothing for a path. */
class Unfit extends Error {
  readonly keys: (string | number)[] = [];
}

/**
 * The JSON of what the app sends. Class instances are serialised as by Nest's `ClassSerializerInterceptor`, and a value
 * that JSON would lose is refused. `subject` begins the error's message, and `root` its path.
 */
export function toJson(value: unknown, subject: string, root: string): string {
  try {
    if (value === undefined) throw new Unfit('is undefined. Pass null instead');
    return JSON.stringify(plain(value, '', []));
  } catch (error) {
    const cause = error instanceof Unfit ? `${root}${pathOf(error.keys)} ${error.message}.` : messageOf(error);
    throw new WebhookInputError(`${subject} cannot be serialised as JSON: ${cause}`);
  }
}

/** Gives the value itself unless something in it had to change, so plain data is never copied. */
function plain(value: unknown, key: string | number, ancestors: unknown[]): unknown {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value;
  if (typeof value === 'number' && Number.isFinite(value)) return value;
  try {
    if (ancestors.includes(value)) throw new Unfit('is a circular reference. Leave it out');
    ancestors.push(value);
    const result = hasToJson(value) ? fromToJson(value, key, ancestors) : contentOf(value, ancestors);
    ancestors.pop();
    return result;
  } catch (error) {
    const unfit = error instanceof Unfit ? error : new Unfit(`threw "${messageOf(error)}"`);
    if (unfit.keys.length < LONGEST_PATH) unfit.keys.push(key);
    throw unfit;
  }
}

function fromToJson(value: { toJSON(key: string): unknown }, key: string | number, ancestors: unknown[]): unknown {
  if (Buffer.isBuffer(value)) return value;
  const json = value.toJSON(String(key));
  if (json === null && types.isDate(value)) throw new Unfit('is an invalid Date. Pass a valid one, or null');
  if (json === undefined && typeof key === 'string' && ancestors.length > 1) return undefined;
  if (!isRecord(json)) return plain(json, '', ancestors);
  if (json !== value && !isPlain(json)) return plain(json, '', ancestors);
  // A `{ ...this }` brings `toJSON` along when that is a field.
  const fields = hasToJson(json) ? { ...json, toJSON: undefined } : json;
  return plainFields(isPlain(value) || Array.isArray(value) ? fields : decorated(fields, value), ancestors);
}

function contentOf(value: unknown, ancestors: unknown[]): unknown {
  if (Array.isArray(value)) return plainItems(value, ancestors);
  if (typeof value === 'number' || value === undefined) throw new Unfit(`is ${value}. Pass null instead`);
  if (typeof value === 'object' && isPlain(value!)) return plainFields(value as Fields, ancestors);
  if (types.isBoxedPrimitive(value)) return plain((value as object).valueOf(), '', ancestors);
  const kind = kindOf(value);
  if (kind === 'Object') return plainFields(fieldsOf(value as object), ancestors);
  const article = /^[AEIO]/.test(kind) ? 'an' : 'a';
  throw new Unfit(`is ${article} ${kind}. ${ADVICE[kind] ?? 'Convert it to text or a plain object, or leave it out'}`);
}

/** 'Object' for an instance whose content is in its fields. Other kinds keep theirs where JSON does not look. */
function kindOf(value: unknown): string {
  const tag = Object.prototype.toString.call(value).slice('[object '.length, -1);
  if (!isRecord(value)) return tag;
  // Such as a query builder, which runs when it is awaited.
  if (typeof value.then === 'function') return 'Promise';
  const isTaggedByApp = Symbol.toStringTag in value && !(Symbol.iterator in value) && Object.keys(value).length > 0;
  return isTaggedByApp && !types.isNativeError(value) ? 'Object' : tag;
}

function plainItems(items: readonly unknown[], ancestors: unknown[]): readonly unknown[] {
  let copy: unknown[] | undefined;
  for (let index = 0; index < items.length; index++) {
    const item = items[index];
    const result = plain(item, index, ancestors);
    if (result !== item) (copy ??= Array.from(items))[index] = result;
  }
  return copy ?? items;
}

function plainFields(fields: Fields, ancestors: unknown[]): Fields {
  let copy: Fields | undefined;
  for (const key in fields) {
    const field = fields[key];
    // Undefined is an optional field that is not set.
    if (typeof field === 'string' || field === undefined || !Object.prototype.hasOwnProperty.call(fields, key))
      continue;
    const result = plain(field, key, ancestors);
    if (result !== field) (copy ??= { ...fields })[key] = result;
  }
  return copy ?? fields;
}

/** Also for an object from another realm, as under Jest. */
function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value) as object | null;
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null;
}

function pathOf(innermostFirst: readonly (string | number)[]): string {
  const steps = innermostFirst
    .filter((key) => key !== '')
    .map((key) => (typeof key === 'string' && /^[a-z_$][\w$]*$/i.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`));
  return steps.reverse().join('').slice(0, LONGEST_PATH);
}
