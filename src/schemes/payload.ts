import { createHash, randomUUID } from 'node:crypto';
import type { SchemeEvent } from './contract.js';
import { parseJson } from './json.js';
import { WebhookRejection } from './rejection.js';
import type { SchemeRequest } from './request.js';
import type { WebhookScheme } from './scheme.js';

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function requireObject(value: unknown, what = 'The body'): JsonObject {
  if (isObject(value)) return value;
  throw new WebhookRejection('unreadable-body', `${what} is not a JSON object.`);
}

/** The body of a provider that sends one JSON object. No body is an empty object, whatever its label. */
export function objectBody(request: SchemeRequest): JsonObject {
  return request.body.length === 0 ? {} : requireObject(request.payload);
}

/** The value at a dotted path, if there is one. */
export function valueAt(value: unknown, path: string): unknown {
  if (!isObject(value)) return undefined;
  const dot = path.indexOf('.');
  return dot === -1 ? value[path] : valueAt(value[path.slice(0, dot)], path.slice(dot + 1));
}

/** The non-empty string or the number at a dotted path, as a string. */
export function textAt(payload: unknown, path: string): string | undefined {
  return asText(valueAt(payload, path));
}

export function asText(value: unknown): string | undefined {
  if (typeof value === 'string') return value || undefined;
  return Number.isFinite(value) ? String(value) : undefined;
}

/** An id for an event that has none: the hash of bytes, or of a JSON value whatever the order of its keys. */
export function contentId(content: unknown): string {
  const bytes = Buffer.isBuffer(content) ? content : JSON.stringify(content ?? null, sortKeys);
  return createHash('sha256').update(bytes).digest('hex');
}

/** The `contentId` of a request. Without a body nothing tells a retry from a new event, so each one runs. */
export function bodyId({ body }: SchemeRequest, content: unknown = body): string {
  return body.length === 0 ? randomUUID() : contentId(content);
}

function sortKeys(_key: string, value: unknown): unknown {
  return isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
}

/** The items of a batch. A lone object is a batch of one. */
export function batchItems(payload: unknown): JsonObject[] {
  if (!Array.isArray(payload)) return [requireObject(payload)];
  return payload.map((item, index) => requireObject(item, `Item ${index} of the batch`));
}

/** GitHub and Slack may send their JSON in a form field named `payload`. */
export function unwrapForm(form: unknown): JsonObject {
  const json = valueAt(form, 'payload');
  return requireObject(typeof json === 'string' ? parseJson(json) : form);
}

/** A copy with values set at dotted paths, or the payload itself when nothing changes. */
export function withFields(payload: unknown, fields: JsonObject): unknown {
  if (Array.isArray(payload)) {
    const items = payload.map((item) => withFields(item, fields));
    return items.some((item, index) => item !== payload[index]) ? items : payload;
  }
  if (!isObject(payload)) return payload;
  return Object.entries(fields).reduce((result, [path, value]) => {
    if (value === undefined || valueAt(result, path) === value) return result;
    const [key, ...rest] = path.split('.') as [string, ...string[]];
    return { ...result, [key]: rest.length ? withFields(result[key] ?? {}, { [rest.join('.')]: value }) : value };
  }, payload);
}

/** A payload as a form: a list repeats its name, and an object becomes JSON. */
export function toForm(payload: unknown): URLSearchParams {
  const fields = Object.entries(requireObject(payload, 'The payload')).flatMap(([name, value]) =>
    [value ?? []].flat().map((item): [string, string] => [name, isObject(item) ? JSON.stringify(item) : String(item)]),
  );
  return new URLSearchParams(fields);
}

/** Reading and composing for a body that is one event, with its id and type at these paths. */
export function eventInBody(
  idPath: string,
  typePath: string,
): { read(request: SchemeRequest): SchemeEvent } & Required<Pick<WebhookScheme, 'compose'>> {
  return {
    read: ({ payload }) => ({ id: textAt(payload, idPath), type: textAt(payload, typePath), payload }),
    compose: (payload, { id, type }) => withFields(payload, { [idPath]: id, [typePath]: type }),
  };
}
