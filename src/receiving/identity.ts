import { keyOf } from '../common/keys.js';
import { checkTenant } from '../common/tenant.js';
import { dedupeKeyOf, type NewEvent } from '../handling/event-writes.js';
import { versionText } from '../handling/versions.js';
import type { Source } from '../options/settings.js';
import type { VerifiedEvent } from '../options/webhook-event.js';
import type { SchemeEvent, WebhookHeaders } from '../schemes/contract.js';
import { WebhookRejection } from '../schemes/rejection.js';

/** The type of an event that names none. Only `*` and this name match it. */
const UNTYPED = 'unknown';

const CREDENTIAL_HEADER =
  /auth|cookie|secret|passw|credential|session|jwt|assertion|oidc|(api|access|private|functions)[-_]?key|(?<!idempotency-)token/;

export function withoutCredentials(headers: WebhookHeaders): WebhookHeaders {
  const kept: Record<string, string | undefined> = {};
  for (const name in headers) if (!CREDENTIAL_HEADER.test(name)) kept[name] = headers[name];
  return kept;
}

export type RequestParts = Pick<VerifiedEvent, 'rawBody' | 'headers' | 'params' | 'tenant'>;

/** Applies the source's `eventId`, `eventType` and `tenant`. Each sees what the scheme and the earlier ones found. */
export function identify(
  { name, options }: Source,
  found: SchemeEvent,
  { rawBody, headers, params, tenant }: RequestParts,
): VerifiedEvent {
  const event = {
    source: name,
    id: found.id ?? '',
    type: found.type || UNTYPED,
    payload: found.payload,
    rawBody,
    headers,
    params,
    tenant,
  };
  if (options.eventId) event.id = textOf(options.eventId(event), 'eventId') ?? '';
  if (options.eventType) event.type = textOf(options.eventType(event), 'eventType') ?? UNTYPED;

  const named = options.tenant?.(event) ?? undefined;
  if (named === undefined) return event;
  if (tenant !== undefined && named !== tenant) {
    throw new WebhookRejection('unknown-sender', 'The event names another tenant than the one whose keys signed it.');
  }
  event.tenant = checkTenant(named);
  return event;
}

/** What the inbox needs in order to store an event. */
export function prepare(
  { name, options }: Source,
  event: VerifiedEvent,
  isWholeBody: boolean,
  inline: boolean,
): NewEvent {
  if (event.id === '') {
    throw new WebhookRejection(
      'missing-id',
      `The event has no id, so duplicates cannot be told apart. Give sources.${name}.eventId a function that finds one.`,
    );
  }
  // An inline handler must answer now, so it cannot wait for a turn.
  const key = inline ? undefined : textOf(options.orderingKey?.(event), 'orderingKey');
  const version = key === undefined ? undefined : options.version?.(event);
  return {
    event,
    dedupeKey: dedupeKeyOf(event),
    payload: isWholeBody ? null : Buffer.from(JSON.stringify(event.payload ?? null)),
    orderKey: key === undefined ? null : keyOf('event', name, event.tenant ?? null, key),
    version: version == null ? null : versionText(version),
    inline,
  };
}

/** An object would become "[object Object]", and merge every event into one. */
function textOf(value: unknown, option: string): string | undefined {
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value === 'string' || typeof value === 'bigint' || Number.isFinite(value)) return String(value);
  throw new TypeError(`${option} must return a string or a number, and cannot be async.`);
}
