import { StringDecoder } from 'node:string_decoder';
import type { Dispatcher } from 'undici';
import { clearTimeout, performance, setTimeout } from '../../common/timers.js';
import type { ConnectionPool } from './connection-pool.js';
import { wasDropped, type Connection } from './connection.js';
import type { Answer, OutgoingRequest } from './contract.js';
import type { Stage } from './dialer.js';
import { closedByPeer, failureAnswer } from './failures.js';
import { unusableProxy } from './proxy-tunnel.js';
import { ReplyReader } from './reply-reader.js';
import { SenderFault, senderFaultOf } from './sender-fault.js';

const EXCERPT_BYTES = 1_024;
/** A reply is read past its excerpt only to keep the connection. Beyond these, a new connection is cheaper. */
const REPLY_BYTES = 65_536;
const REPLY_MS = 500;
/** A socket closed as idle fails within a round trip. A later failure is the endpoint's own. */
const STALE_SOCKET_MS = 1_000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

export const SHUT_DOWN: Answer = { errorCode: 'network', error: 'The sender shut down before an answer came.' };

const TIMEOUT_CAUSES: Record<Exclude<Stage, 'proxy'>, string> = {
  lookup: 'its DNS look-up did not finish. Check its name servers',
  connect: 'it did not accept the connection. Check its address and firewall',
  handshake: 'the TLS handshake did not finish. Check that the port serves https',
  reply: 'it did not answer. Answer first and do the work afterwards',
};

/** One POST, from dispatch to its answer. Once a final status has come, that is the answer, whatever goes wrong later. */
export class Exchange implements Dispatcher.DispatchHandler {
  private readonly startedAt = performance.now();
  private readonly reader = new ReplyReader((statusCode) => this.onStatus(statusCode));
  /** Unset once the answer is given. */
  private connection?: Connection;
  private timer?: NodeJS.Timeout;
  private statusCode = 0;
  private excerpt = '';
  private decoder?: StringDecoder;
  private replyBytes = 0;

  constructor(
    private readonly request: OutgoingRequest,
    private readonly pool: ConnectionPool,
    private readonly resolve: (answer: Answer) => void,
    private readonly reject: (fault: SenderFault) => void,
  ) {}

  start(): void {
    const connection = this.pool.take(this.request.url);
    this.expireIn(Math.min(this.request.timeoutMs, LONGEST_TIMER_MS));
    this.send(connection);
  }

  onRequestStart(): void {
    if (this.connection) this.connection.reader = this.reader;
  }

  /** undici knows a few status lines that the reader does not. */
  onResponseStart(_controller: unknown, statusCode: number): void {
    if (statusCode >= 200 && !this.statusCode) this.onStatus(statusCode);
  }

  onResponseData(_controller: unknown, chunk: Buffer): void {
    if (this.replyBytes < EXCERPT_BYTES) {
      this.decoder ??= new StringDecoder();
      this.excerpt += this.decoder.write(chunk.subarray(0, EXCERPT_BYTES - this.replyBytes));
    }
    this.replyBytes += chunk.length;
    if (this.replyBytes > REPLY_BYTES) this.finish(this.reply());
  }

  onResponseEnd(): void {
    this.connection?.whenDrained((isUsable) => this.finish(this.reply(), isUsable));
  }

  onResponseError(_controller: unknown, error: Error): void {
    if (!this.connection) return;
    if (this.statusCode) return this.finish(this.reply());
    if (wasDropped(error)) return this.finish(SHUT_DOWN);
    if (this.connection.reused && !this.reader.started && closedByPeer(error) && this.elapsedMs() < STALE_SOCKET_MS) {
      this.pool.drop(this.connection);
      if (this.pool.closed) return this.finish(SHUT_DOWN);
      return this.send(this.pool.open(this.request.url));
    }
    this.finish(senderFaultOf(error) ?? failureAnswer(error, this.request.url));
  }

  private onStatus(statusCode: number): void {
    this.statusCode = statusCode;
    if (this.connection && this.request.timeoutMs - this.elapsedMs() > REPLY_MS) this.expireIn(REPLY_MS);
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
    const { statusCode, excerpt } = this;
    const { retryAfterMs } = this.reader;
    return retryAfterMs === undefined ? { statusCode, excerpt } : { statusCode, excerpt, retryAfterMs };
  }

  private timedOut(): Answer | SenderFault {
    const { url, timeoutMs } = this.request;
    const { stage } = this.connection!;
    if (stage === 'proxy') return unusableProxy('connecting to it timed out');
    const cause = TIMEOUT_CAUSES[stage];
    return { errorCode: 'timeout', error: `The request to ${url.host} timed out after ${timeoutMs} ms: ${cause}.` };
  }

  private finish(outcome: Answer | SenderFault, keepConnection = false): void {
    const { connection } = this;
    if (!connection) return;
    this.connection = undefined;
    connection.reader = undefined;
    clearTimeout(this.timer);
    if (keepConnection) this.pool.release(connection);
    else this.pool.drop(connection);
    if (outcome instanceof SenderFault) this.reject(outcome);
    else this.resolve(outcome);
  }
}
