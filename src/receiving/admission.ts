import { isDeepStrictEqual } from 'node:util';
import { asciiJson } from '../common/ascii-json.js';
import { messageOf } from '../common/errors.js';
import { newId } from '../common/keys.js';
import { checkTenant } from '../common/tenant.js';
import type { Arrival, NewEvent } from '../handling/event-writes.js';
import { StoredContent, type Content } from '../handling/stored-content.js';
import type { Source } from '../options/settings.js';
import type { VerifiedEvent } from '../options/webhook-event.js';
import { formObject, splitOnce } from '../schemes/body.js';
import type { SchemeEvent, Verifier, WebhookHeaders } from '../schemes/contract.js';
import { parseBody } from '../schemes/index.js';
import { WebhookRejection } from '../schemes/rejection.js';
import { Credentials } from './credentials.js';
import type { Exchange } from './exchange.js';
import { ask, identify, keysOf, showsEventsToApp } from './identity.js';
import { Secrets } from './secrets.js';

/** Turns what a scheme found in a verified request into what is stored. */
export async function admit(
  exchange: Exchange,
  found: readonly SchemeEvent[],
  trace: string | null,
  isInline: (type: string) => boolean,
): Promise<Arrival> {
  const source = exchange.source!;
  const { request: verified, tenant } = exchange.verification!;
  // The built-in schemes name each place where their providers put a secret. An own scheme need not.
  const secrets = Secrets.of(verified.secrets, hasOwnScheme(source));
  const credentials = new Credentials(source.scheme.credentials, secrets, found);
  const rawBody = exchange.body!;
  const headers = credentials.headers(headersOf(exchange), exchange.url);
  const params = paramsOf(exchange);
  const query = credentials.query(formObject(queryOf(exchange)));

  // The stored form is fixed before the source's functions run, so that they cannot change it.
  const texts = {
    headers: asciiJson(headers),
    params: asciiJson(credentials.params(params)),
    query: asciiJson(query),
  };
  const hasSecret = credentials.appearIn(rawBody, headers);
  const bodyIsPayload = !hasSecret && isWholeBody(source, found, { headers, rawBody });
  const payloads = bodyIsPayload ? [null] : credentials.payloadsAsJson().map((json) => Buffer.from(json));

  const isShown = showsEventsToApp(source);
  const parts = { rawBody: isShown ? Buffer.from(rawBody) : rawBody, headers, params, query, tenant };
  const identified: VerifiedEvent[] = [];
  for (const each of found) identified.push(await identify(source, each, parts));
  const mixesTenants = identified.some((event) => event.tenant !== identified[0]!.tenant);
  const request = { id: newId('rq'), ...texts, trace, body: hasSecret || mixesTenants ? null : rawBody };

  const isUntouched = bodyIsPayload && !isShown;
  const events: NewEvent[] = [];
  for (const [index, event] of identified.entries()) {
    const identity = { source: event.source, id: event.id, type: event.type, tenant: event.tenant };
    if (source.options.accept && !(await ask(source, 'accept', event, Boolean))) continue;
    const inline = isInline(identity.type);
    const { dedupeKey, orderKey, version } = await keysOf(source, identity, found[index]!.scope, event, inline);
    const content = new StoredContent(request, payloads[index]!, isUntouched ? event.payload : undefined);
    events.push({ event: identity, content, dedupeKey, orderKey, version, inline });
  }
  return { source, request, events };
}

/** Whether parsing the stored bytes gives the payload back. An own scheme may have changed it in place. */
function isWholeBody(
  source: Source,
  [first, second]: readonly SchemeEvent[],
  { headers, rawBody: body }: Pick<Content, 'headers' | 'rawBody'>,
): boolean {
  if (!first?.wholeBody || second) return false;
  return !hasOwnScheme(source) || isDeepStrictEqual(first.payload, parseBody({ headers, body }));
}

function hasOwnScheme({ options }: Source): boolean {
  return typeof options.scheme !== 'string';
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
      query: Object.fromEntries(queryOf(exchange)),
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

function queryOf({ url }: Exchange): URLSearchParams {
  return new URLSearchParams(splitOnce(url, '?')[1]);
}
