import { parseBody, splitOnce } from './body.js';
import type { SignedRequest, WebhookHeaders } from './contract.js';
import { headerText } from './header-text.js';
import { WebhookRejection, quote } from './rejection.js';

/** A request whose body has not been read. */
export class RequestHead {
  readonly method: string;
  readonly url: string;
  readonly headers: WebhookHeaders;

  constructor(request: Omit<SignedRequest, 'body'>) {
    this.method = request.method;
    this.url = request.url;
    this.headers = request.headers;
  }

  /** The text of a header that must be present. Without it the request is refused, and the log names it. */
  header(name: string): string {
    const value = this.headers[name] ?? this.headers[name.toLowerCase()];
    if (typeof value === 'string' && value !== '') return headerText(value);
    throw new WebhookRejection('missing-header', `The ${name} header is ${value === '' ? 'empty' : 'missing'}.`);
  }

  get query(): URLSearchParams {
    return new URLSearchParams(splitOnce(this.url, '?')[1]);
  }
}

export class SchemeRequest extends RequestHead implements SignedRequest {
  readonly body: Buffer;
  private parsed: unknown;

  constructor(request: SignedRequest) {
    super(request);
    this.body = request.body;
  }

  /** The body, parsed on first use. */
  get payload(): unknown {
    return (this.parsed ??= parseBody(this));
  }

  /** @internal */
  isWholeBody(payload: unknown): boolean {
    return payload !== undefined && payload === this.parsed;
  }
}

/** The text of a header, unless it is absent or empty. */
export function optionalHeader(request: RequestHead, name: string): string | undefined {
  return request.headers[name] ? request.header(name) : undefined;
}

/** A required header whose value never holds `, `, which is how repeated headers arrive. */
export function singleHeader(request: RequestHead, name: string): string {
  const value = request.header(name);
  if (value.includes(', ')) throw new WebhookRejection('malformed-signature', `The ${name} header is repeated.`);
  return value;
}

/** Digits only, since some providers sign the timestamp and the body with nothing between them. */
export function parseTimestamp(text: string, unitMs = 1000): number {
  if (/^\d{1,15}$/.test(text)) return Number(text) * unitMs;
  throw new WebhookRejection('malformed-signature', `The timestamp ${quote(text)} is not a whole number.`);
}

export function unixSeconds(ms: number): string {
  return String(Math.floor(ms / 1000));
}

/** Says which URL was tried, without the credentials and query values that may be secrets. */
export function urlHint(url: string, option: string): string {
  const [address, query] = splitOnce(url, '?');
  const shown = address.replace(/\/\/[^/]*@/, '//').slice(0, 300) + (query === undefined ? '' : '?…');
  return `The URL is signed too, and ${JSON.stringify(shown)} was tried: check ${option}.`;
}
