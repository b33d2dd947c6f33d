import { splitOnce } from '../schemes/body.js';
import type { SchemeCredentials, SchemeEvent, WebhookHeaders } from '../schemes/contract.js';
import { parseBody } from '../schemes/index.js';
import { textAt } from '../schemes/payload.js';

/** HTTP/2's pseudo-headers begin with a colon. One of them repeats the whole URL. */
const CREDENTIAL_HEADER =
  /^:|auth|cookie|secret|passw|credential|session|jwt|assertion|oidc|(api|access|private|functions)[-_]?key|(?<!idempotency-)token/;
/** Narrower than for headers, because a query carries the app's own data, such as `author` or `session_id`. */
const CREDENTIAL_PARAMETER = /^((access|auth|api|client)[-_]?)?(token|secret|password|auth)$|^(api|access)[-_]?key$/i;

const REDACTED = '[redacted]';
/** A secret this long is removed from within other text too. A shorter one might be an ordinary word there. */
const UNMISTAKABLE_LENGTH = { inHeader: 8, inPayload: 16 };

type Fields = Readonly<Record<string, string | readonly string[] | undefined>>;

/** Keeps one request's credentials out of what is stored. */
export class Credentials {
  /** The source's secrets, and the values of the payload fields that the scheme names. */
  private readonly secrets: readonly string[];
  private readonly namedHeaders: readonly string[];

  constructor(
    private readonly named: SchemeCredentials,
    sourceSecrets: readonly string[],
    events: readonly SchemeEvent[],
  ) {
    const inFields = named.fields?.flatMap((path) => events.map(({ payload }) => textAt(payload, path)));
    this.secrets = inFields ? [...new Set([...sourceSecrets, ...inFields])].filter(isText) : sourceSecrets;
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
      if (name === 'content-type' || !this.holdsSecret(value)) kept[name] = value;
    }
    return kept;
  }

  query<Query extends Fields>(query: Query): Query {
    return this.params(query, (name) => CREDENTIAL_PARAMETER.test(name) || this.named.query?.includes(name));
  }

  params<Params extends Fields>(params: Params, isCredential?: (name: string) => boolean | undefined): Params {
    const kept = Object.entries(params).filter(
      ([name, value]) => !isCredential?.(name) && ![value].flat().some((each) => this.holdsSecret(each)),
    );
    return Object.fromEntries(kept) as Params;
  }

  /** A payload as JSON, without the fields that hold a secret. */
  payloadJson(payload: unknown): string {
    const json = JSON.stringify(payload ?? null);
    if (!this.mayAppearIn(json)) return json;
    const replace = (_name: string, value: unknown): unknown =>
      typeof value === 'string' ? this.redact(value) : value;
    return (JSON.stringify(payload, replace) as string | undefined) ?? 'null';
  }

  appearIn(body: Buffer, headers: WebhookHeaders): boolean {
    if (!this.mayAppearIn(body)) return false;
    try {
      const parsed = parseBody({ headers, body });
      return this.payloadJson(parsed) !== JSON.stringify(parsed ?? null);
    } catch {
      // Only an own scheme can read this body.
      return this.secrets.some((secret) => body.includes(secret));
    }
  }

  /** A quick test. Encoders differ in what they escape, but all leave a secret's letters and digits as they are. */
  private mayAppearIn(text: string | Buffer): boolean {
    return this.secrets.some((secret) => text.includes(longestPlainRun(secret)));
  }

  private holdsSecret(text: string | undefined): boolean {
    return this.secrets.some((secret) =>
      secret.length < UNMISTAKABLE_LENGTH.inHeader ? text === secret : text?.includes(secret),
    );
  }

  private redact(text: string): string | undefined {
    if (this.secrets.includes(text)) return undefined;
    return this.secrets
      .filter((secret) => secret.length >= UNMISTAKABLE_LENGTH.inPayload)
      .reduce((rest, secret) => rest.replaceAll(secret, REDACTED), text);
  }
}

function isText(value: string | undefined): value is string {
  return value !== undefined;
}

function longestPlainRun(secret: string): string {
  return secret.split(/[^a-z\d]/i).reduce((longest, run) => (run.length > longest.length ? run : longest));
}
