import { StringDecoder } from 'node:string_decoder';
import type { Dispatcher } from 'undici';
import { wasDropped, type Connection, type ConnectionPool } from './connection-pool.js';
import type { Answer, OutgoingRequest } from './contract.js';
import type { Stage } from './dialer.js';
import { closedByPeer, failureAnswer } from './failures.js';
import { parseRetryAfter } from './retry-after.js';

const EXCERPT_BYTES = 1_024;
/** A reply is read past its excerpt only to keep the connection. Beyond these, a new connection is cheaper. */
const REPLY_BYTES = 65_536;
const REPLY_MS = 500;
/** A socket closed as idle fails within a round trip. A later failure is the endpoint's own. */
const STALE_SOCKET_MS = 1_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const RETRY_AFTER = 'retry-after';

export const SHUT_DOWN: Answer = { errorCode: 'network', error: 'The sender shut down before an answer came.' };

const TIMEOUT_CAUSES: Record<Stage, string> = {
  lookup: 'its DNS look-up did not finish. Check its name servers',
  connect: 'it did not accept the connection. Check its address and firewall',
  handshake: 'the TLS handshake did not finish. Check that the port serves https',
  reply: 'it did not answer. Answer first and do the work afterwards',
};

/**
 * One POST, from dispatch to its answer. It takes undici's raw callbacks, which spare a controller and a parsed copy
 * of the reply's headers for each request.
 */
export class Exchange implements Dispatcher.DispatchHandler {
  private readonly startedAt = performance.now();
  /** Unset once the answer is given. */
  private connection?: Connection;
  private timer?: NodeJS.Timeout;
  private replyStarted = false;
  private statusCode = 0;
  private retryAfterMs?: number;
  private excerpt = '';
  private decoder?: StringDecoder;
  private replyBytes = 0;

  constructor(
    private readonly request: OutgoingRequest,
    private readonly pool: ConnectionPool,
    private readonly resolve: (answer: Answer) => void,
  ) {}

  start(): void {
    const connection = this.pool.take(this.request.url);
    this.expireIn(Math.min(this.request.timeoutMs, LONGEST_TIMER_MS));
    this.send(connection);
  }

  onConnect(): void {}

  onResponseStarted(): void {
    this.replyStarted = true;
  }

  onHeaders(statusCode: number, headers: Buffer[]): boolean {
    if (statusCode < 200 || !this.connection) return true;
    this.statusCode = statusCode;
    for (let index = 0; index < headers.length; index += 2) {
      const name = headers[index]!;
      if (name.length === RETRY_AFTER.length && name.toString().toLowerCase() === RETRY_AFTER) {
        this.retryAfterMs ??= parseRetryAfter(String(headers[index + 1]), Date.now());
      }
    }
    if (this.request.timeoutMs - this.elapsedMs() > REPLY_MS) this.expireIn(REPLY_MS);
    return true;
  }

  onData(chunk: Buffer): boolean {
    if (this.replyBytes < EXCERPT_BYTES) {
      this.decoder ??= new StringDecoder();
      this.excerpt += this.decoder.write(chunk.subarray(0, EXCERPT_BYTES - this.replyBytes));
    }
    this.replyBytes += chunk.length;
    if (this.replyBytes > REPLY_BYTES) this.finish(this.reply());
    return true;
  }

  onComplete(): void {
    this.finish(this.reply(), true);
  }

  onError(error: Error): void {
    if (!this.connection) return;
    if (this.statusCode) return this.finish(this.reply());
    if (wasDropped(error)) return this.finish(SHUT_DOWN);
    if (this.connection.reused && !this.replyStarted && closedByPeer(error) && this.elapsedMs() < STALE_SOCKET_MS) {
      this.pool.drop(this.connection);
      if (this.pool.closed) return this.finish(SHUT_DOWN);
      return this.send(this.pool.open(this.request.url));
    }
    this.finish(failureAnswer(error, this.request.url));
  }

  private send(connection: Connection): void {
    const { url, headers, body } = this.request;
    this.connection = connection;
    connection.client.dispatch({ method: 'POST', path: url.pathname + url.search, headers, body }, this);
  }

  private elapsedMs(): number {
    return performance.now() - this.startedAt;
  }

  private expireIn(ms: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.finish(this.statusCode ? this.reply() : this.timedOut()), ms);
  }

  private reply(): Answer {
    const { statusCode, excerpt, retryAfterMs } = this;
    return retryAfterMs === undefined ? { statusCode, excerpt } : { statusCode, excerpt, retryAfterMs };
  }

  private timedOut(): Answer {
    const { url, timeoutMs } = this.request;
    const cause = TIMEOUT_CAUSES[this.connection!.stage];
    return { errorCode: 'timeout', error: `The request to ${url.host} timed out after ${timeoutMs} ms: ${cause}.` };
  }

  private finish(answer: Answer, keepConnection = false): void {
    const { connection } = this;
    if (!connection) return;
    this.connection = undefined;
    clearTimeout(this.timer);
    if (keepConnection) this.pool.release(connection);
    else this.pool.drop(connection);
    this.resolve(answer);
  }
}
