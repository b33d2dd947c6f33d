import { messageOf } from '../common/errors.js';
import { keyOf } from '../common/keys.js';
import { checkTenant } from '../common/tenant.js';
import { dedupeKeyOf, type NewEvent } from '../handling/event-writes.js';
import type { EventIdentity } from '../handling/job.js';
import { versionText } from '../handling/versions.js';
import type { Source } from '../options/settings.js';
import type { VerifiedEvent } from '../options/webhook-event.js';
import type { SchemeEvent } from '../schemes/contract.js';
import { WebhookRejection } from '../schemes/rejection.js';

/** The type of an event that names none. Only `*` and this name match it. */
const UNTYPED = 'unknown';

const EVENT_FUNCTIONS = ['eventId', 'eventType', 'tenant', 'accept', 'orderingKey', 'version'] as const;

type RequestParts = Pick<VerifiedEvent, 'rawBody' | 'headers' | 'params' | 'query' | 'tenant'>;

/** Whether the source has a function that gets each event, and so could change it. */
export function showsEventsToApp({ options }: Source): boolean {
  return EVENT_FUNCTIONS.some((name) => options[name] !== undefined);
}

/** Applies the source's `eventId`, `eventType` and `tenant`. Each sees what the scheme and the earlier ones found. */
export async function identify(
  source: Source,
  found: SchemeEvent,
  { rawBody, headers, params, query, tenant }: RequestParts,
): Promise<VerifiedEvent> {
  const { name, options } = source;
  const event = {
    source: name,
    id: found.id ?? '',
    type: found.type || UNTYPED,
    payload: found.payload,
    rawBody,
    headers,
    params,
    query,
    tenant,
  };
  if (options.eventId) event.id = (await ask(source, 'eventId', event, textOf)) ?? '';
  if (options.eventType) event.type = (await ask(source, 'eventType', event, textOf)) ?? UNTYPED;

  const named = options.tenant && (await ask(source, 'tenant', event, tenantFrom));
  if (named === undefined) return event;
  if (tenant !== undefined && named !== tenant) {
    throw new WebhookRejection('unknown-sender', 'The event names another tenant than the one whose keys signed it.');
  }
  event.tenant = named;
  return event;
}

/** What decides whether an event is a duplicate, and what it must wait for. */
export async function keysOf(
  source: Source,
  identity: EventIdentity,
  scope: string | undefined,
  event: VerifiedEvent,
  inline: boolean,
): Promise<Pick<NewEvent, 'dedupeKey' | 'orderKey' | 'version'>> {
  const { name, options } = source;
  if (identity.id === '') {
    throw new WebhookRejection(
      'missing-id',
      `The event has no id, so duplicates cannot be told apart. Give sources.${name}.eventId a function that finds one.`,
    );
  }
  // An inline handler must answer now, so it cannot wait for a turn.
  const key = inline || !options.orderingKey ? undefined : await ask(source, 'orderingKey', event, textOf);
  const version = key === undefined || !options.version ? null : await ask(source, 'version', event, versionText);
  return {
    // An id that the app chose is the whole identity.
    dedupeKey: dedupeKeyOf(identity, options.eventId ? undefined : scope),
    orderKey: key === undefined ? null : keyOf('event', name, identity.tenant ?? null, key),
    version,
  };
}

/** Calls one of the source's functions. A failure gives 503, so that the provider keeps the event, and names the option. */
export async function ask<Answer>(
  { name, options }: Source,
  option: (typeof EVENT_FUNCTIONS)[number],
  event: VerifiedEvent,
  read: (value: unknown) => Answer,
): Promise<Answer> {
  try {
    return read(await options[option]!(event));
  } catch (error) {
    if (error instanceof WebhookRejection) throw error;
    throw new WebhookRejection('unavailable', `sources.${name}.${option} failed: ${messageOf(error)}`);
  }
}

function tenantFrom(value: unknown): string | undefined {
  return value === undefined || value === null ? undefined : checkTenant(textOf(value));
}

/** An object would become "[object Object]", and merge every event into one. */
function textOf(value: unknown): string | undefined {
  if (value === undefined || value === null || value === '') return undefined;
  if (typeof value === 'string' || typeof value === 'bigint' || Number.isFinite(value)) return String(value);
  throw new TypeError('It must give a string or a number.');
}
