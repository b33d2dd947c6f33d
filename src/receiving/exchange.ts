import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Source } from '../options/settings.js';
import type { VerifiedRequest, WebhookReply } from '../schemes/contract.js';
import type { Receiver } from './receiver.js';
import type { RouteMark } from './route-mark.js';

/** Where a framework's request keeps its `Exchange`. */
export const EXCHANGE = Symbol('hookline.exchange');
/** Where it keeps the way to capture it at its route, if that has not happened on the way there. */
export const CAPTURE_NOW = Symbol('hookline.capture-now');

/** A request on a webhook route, as both adapters present it. */
export interface Exchange {
  readonly receiver: Receiver;
  /** Absent on a route that only wants its raw body. */
  readonly source: Source | undefined;
  readonly request: IncomingMessage;
  readonly response: ServerResponse;
  /** The framework's own request object. */
  readonly host: HostRequest;
  /** The path and query as received. */
  readonly url: string;
  body?: Buffer | undefined;
  verification?: Verification;
  send(status: number, headers: Record<string, string>, body: string | Buffer): void;
}

export interface Verification {
  readonly request: VerifiedRequest;
  /** The tenant that `resolve` gave the keys for. */
  readonly tenant: string | undefined;
}

export interface HostRequest {
  [EXCHANGE]?: Exchange;
  [CAPTURE_NOW]?: () => Promise<boolean>;
  params?: unknown;
  body?: unknown;
  rawBody?: Buffer;
}

export function isCapturedFor({ [EXCHANGE]: exchange }: HostRequest, mark: RouteMark): boolean {
  return exchange !== undefined && exchange.source?.name === mark.source;
}

/**
 * The request's bytes, captured for the source that its route names, or `undefined` when it has been refused instead.
 * Fails closed on a route that has no mark.
 */
export async function exchangeOf(request: HostRequest, mark: RouteMark | undefined): Promise<Exchange | undefined> {
  if (mark && isCapturedFor(request, mark)) return request[EXCHANGE];
  if (mark && request[CAPTURE_NOW]) {
    if (!(await request[CAPTURE_NOW]())) return undefined;
    if (isCapturedFor(request, mark)) return request[EXCHANGE];
  }
  throw new Error(
    'The bytes of this request were not captured. Import WebhooksModule, and name WebhookSignatureGuard or RawBodyInterceptor ' +
      'in @UseGuards() or @UseInterceptors() on the route or its controller, not globally.',
  );
}

/** Writes the answer directly, where no interceptor or filter can alter it. */
export function answer(exchange: Exchange, { status, headers, body = '' }: WebhookReply): void {
  if (exchange.response.headersSent) return;
  if (Buffer.isBuffer(body)) return exchange.send(status, { ...headers }, body);
  const isText = typeof body === 'string';
  const type =
    body === ''
      ? undefined
      : {
          'content-type': `${isText ? 'text/plain' : 'application/json'}; charset=utf-8`,
          'x-content-type-options': 'nosniff',
        };
  exchange.send(status, { ...type, ...headers }, isText ? body : JSON.stringify(body));
}
