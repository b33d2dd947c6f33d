import { splitOnce } from '../schemes/body.js';
import type { SchemeCredentials, SchemeEvent, WebhookHeaders } from '../schemes/contract.js';
import { parseBody } from '../schemes/index.js';
import { asText, isObject } from '../schemes/payload.js';
import { mayHold, type Secrets } from './secrets.js';

/** HTTP/2's pseudo-headers begin with a colon. One of them repeats the whole URL. */
const CREDENTIAL_HEADER =
  /^:|auth|cookie|secret|passw|credential|session|jwt|assertion|oidc|(api|access|private|functions)[-_]?key|(?<!idempotency-)token/;
/** Narrower than for headers, because a query carries the app's own data, such as `author` or `session_id`. */
const CREDENTIAL_PARAMETER = /^((access|auth|api|client)[-_]?)?(token|secret|password|auth)$|^(api|access)[-_]?key$/i;

type Fields = Readonly<Record<string, string | readonly string[] | undefined>>;

interface StrippedPayload {
  /** The payload without the fields that the scheme names. */
  readonly rest: unknown;
  /** What those fields held. */
  readonly taken: readonly unknown[];
}

/** Keeps one request's credentials out of what is stored. */
export class Credentials {
  private readonly payloads: readonly StrippedPayload[];
  private readonly taken: readonly unknown[];
  /** The source's secrets, and the values of the named fields of every event. */
  private readonly secrets: Secrets;
  private readonly namedHeaders: readonly string[];

  constructor(
    private readonly named: SchemeCredentials,
    private readonly sourceSecrets: Secrets,
    events: readonly SchemeEvent[],
  ) {
    this.payloads = events.map(({ payload }) => strip(payload, named.fields ?? []));
    this.taken = this.payloads.flatMap(({ taken }) => taken);
    this.secrets = sourceSecrets.with(textsOf(this.taken));
    this.namedHeaders = named.headers?.map((name) => name.toLowerCase()) ?? [];
  }

  /** A proxy may repeat the URL in a header. It loses its query there, which `query` keeps without credentials. */
  headers(headers: WebhookHeaders, url: string): WebhookHeaders {
    const [, query] = splitOnce(url, '?');
    const kept: Record<string, string | undefined> = {};
    for (const name in headers) {
      if (CREDENTIAL_HEADER.test(name) || this.namedHeaders.includes(name)) continue;
      const value = query ? headers[name]?.replace(`?${query}`, '') : headers[name];
      // The body cannot be read again without its type.
      if (name === 'content-type' || !this.secrets.areInHeader(value ?? '')) kept[name] = value;
    }
    return kept;
  }

  query<Query extends Fields>(query: Query): Query {
    return this.params(query, (name) => CREDENTIAL_PARAMETER.test(name) || this.named.query?.includes(name));
  }

  params<Params extends Fields>(params: Params, isCredential?: (name: string) => boolean | undefined): Params {
    const kept = Object.entries(params).filter(
      ([name, value = []]) =>
        !isCredential?.(name) && ![value].flat().some((each) => this.secrets.areInParameter(name, each)),
    );
    return Object.fromEntries(kept) as Params;
  }

  /** Each event's payload as JSON, without its credentials. */
  payloadsAsJson(): string[] {
    return this.payloads.map(({ rest, taken }) => this.sourceSecrets.with(textsOf(taken)).jsonWithout(rest));
  }

  appearIn(body: Buffer, headers: WebhookHeaders): boolean {
    // An encrypted body does not show the text that was taken from its payload.
    if (this.taken.some((value) => typeof value !== 'string' || mayHold(body, value))) return true;
    const { sourceSecrets } = this;
    if (!sourceSecrets.mayAppearIn(body)) return false;
    try {
      const parsed = parseBody({ headers, body });
      return sourceSecrets.jsonWithout(parsed) !== JSON.stringify(parsed ?? null);
    } catch {
      // Only an own scheme can read this body.
      return sourceSecrets.areIn(body);
    }
  }
}

function strip(payload: unknown, paths: readonly string[]): StrippedPayload {
  const taken: unknown[] = [];
  const without = (value: unknown, path: string): unknown => {
    if (Array.isArray(value)) return value.map((item) => without(item, path));
    const [name, deeper] = splitOnce(path, '.');
    if (!isObject(value) || !Object.hasOwn(value, name) || (value[name] ?? '') === '') return value;
    if (deeper === undefined) taken.push(value[name]);
    return { ...value, [name]: deeper === undefined ? undefined : without(value[name], deeper) };
  };
  return { rest: paths.reduce(without, payload), taken };
}

function textsOf(values: readonly unknown[]): string[] {
  return values.flatMap((value) => asText(value) ?? []);
}
