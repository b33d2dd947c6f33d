import type { Socket } from 'node:net';
import { Client, type buildConnector } from 'undici';
import { setImmediate } from '../../common/timers.js';
import type { Dialer, Stage } from './dialer.js';
import { REPLY_HEADER_BYTES, type ReplyReader } from './reply-reader.js';

const LONGEST_IDLE_MS = 30_000;
/** Shared, since making an error for each dropped connection costs a stack trace. */
const DROPPED = new Error('The connection was dropped.');

/** One socket to one origin, carrying one request at a time. */
export class Connection {
  readonly client: Client;
  stage: Stage = 'lookup';
  /** Whether the socket has carried a request before, so that the endpoint may have closed it as idle. */
  reused = false;
  /** Gets the socket's bytes before undici does. Set only while a request is out, so stray bytes answer nothing. */
  reader?: ReplyReader;
  private socket?: Socket;
  private dialing?: AbortController;

  constructor(
    readonly origin: string,
    url: URL,
    dialer: Dialer,
  ) {
    this.client = new Client(origin, {
      connect: (_target, done) => this.connect(url, dialer, done),
      // The attempt's own timer covers these.
      headersTimeout: 0,
      bodyTimeout: 0,
      keepAliveMaxTimeout: LONGEST_IDLE_MS,
      maxHeaderSize: REPLY_HEADER_BYTES,
    });
  }

  /**
   * Calls back when the whole request has left, since a rest would block the next one. TLS may report a write only
   * after its reply has come. An endpoint that answers without reading may never let it finish.
   */
  whenDrained(done: (isUsable: boolean) => void): void {
    const socket = this.socket!;
    if (socket.writableLength === 0) done(true);
    else socket.write('', (error) => done(!error && !socket.destroyed));
  }

  async destroy(): Promise<void> {
    this.dialing?.abort(DROPPED);
    await this.client.destroy(DROPPED);
  }

  private connect(url: URL, dialer: Dialer, done: buildConnector.Callback): void {
    this.reused = false;
    this.dialing = new AbortController();
    dialer.dial(url, this.dialing.signal, this).then(
      (socket) => {
        this.dialing = undefined;
        this.socket = socket;
        this.stage = 'reply';
        this.passThroughReader(socket);
        readBeforeWriteFails(socket);
        done(null, socket);
      },
      (error: Error) => done(error, null),
    );
  }

  /** Takes bytes as they arrive, not as they are read: an error right behind them would discard them unread. */
  private passThroughReader(socket: Socket): void {
    const push = socket.push.bind(socket);
    socket.push = (chunk: Buffer | null): boolean => {
      const passed = chunk && this.reader ? this.reader.read(chunk) : chunk;
      return passed === undefined || push(passed);
    };
  }
}

/**
 * An endpoint may answer and hang up while a large request is still being written. The failed write would close the
 * socket with that answer unread, so the failure waits for one whole turn of the event loop.
 */
function readBeforeWriteFails(socket: Socket): void {
  const writev = socket._writev!.bind(socket);
  socket._writev = (chunks, done): void =>
    writev(chunks, (error) => (error ? setImmediate(() => setImmediate(done, error)) : done()));
}

export function wasDropped(error: unknown): boolean {
  return error === DROPPED;
}
