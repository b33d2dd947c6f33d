import { messageOf } from '../common/errors.js';
import { checkTenant } from '../common/tenant.js';
import type { NewEvent } from '../handling/event-writes.js';
import type { Source } from '../options/settings.js';
import type { SchemeEvent, Verifier, WebhookHeaders } from '../schemes/contract.js';
import { WebhookRejection } from '../schemes/rejection.js';
import type { Exchange } from './exchange.js';
import { ask, identify, prepare, withoutCredentials } from './identity.js';

/** Turns what a scheme found in a verified request into the events to store. */
export async function admit(
  exchange: Exchange,
  found: readonly SchemeEvent[],
  isInline: (type: string) => boolean,
): Promise<NewEvent[]> {
  const source = exchange.source!;
  const parts = {
    rawBody: exchange.body!,
    headers: withoutCredentials(headersOf(exchange)),
    params: paramsOf(exchange),
    tenant: exchange.verification!.tenant,
  };
  const events: NewEvent[] = [];
  for (const each of found) {
    const event = await identify(source, each, parts);
    if (source.options.accept && !(await ask(source, 'accept', event, Boolean))) continue;
    events.push(await prepare(source, event, each.wholeBody === true && found.length === 1, isInline(event.type)));
  }
  return events;
}

/** Asks the source's `resolve` for this request's keys. */
export async function resolveKeys(
  exchange: Exchange,
  { name, options, scheme }: Source,
): Promise<{ verifier: Verifier; tenant: string | undefined }> {
  const { url, request, body } = exchange;
  try {
    const keys = await options.resolve!({
      method: request.method!,
      url,
      headers: headersOf(exchange),
      params: paramsOf(exchange),
      query: Object.fromEntries(new URLSearchParams(/\?(.*)/s.exec(url)?.[1])),
      rawBody: body!,
    });
    if (!keys) throw new WebhookRejection('unknown-sender', 'resolve found no keys for this request.');
    return {
      verifier: scheme.verifier({ ...options, ...keys }),
      tenant: 'tenant' in keys ? checkTenant(keys.tenant) : undefined,
    };
  } catch (error) {
    if (error instanceof WebhookRejection) throw error;
    throw new WebhookRejection('unavailable', `sources.${name}.resolve failed: ${messageOf(error)}`);
  }
}

/** Node joins repeated headers into one string, all but `set-cookie`, which no scheme reads. */
export function headersOf(exchange: Exchange): WebhookHeaders {
  return exchange.request.headers as WebhookHeaders;
}

function paramsOf(exchange: Exchange): Record<string, string> {
  return { ...(exchange.host.params as Record<string, string>) };
}
