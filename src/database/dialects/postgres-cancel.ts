import type { EventEmitter } from 'node:events';
import { clearTimeout, setTimeout } from '../../common/timers.js';
import { CONNECT_TIMEOUT_MS } from './dialect.js';

interface Connection extends EventEmitter {
  readonly stream: { destroy(): void; unref?(): void };
  readonly sslNegotiation?: string;
  connect(portOrPath: number | string, host?: string): void;
  requestSsl(): void;
  cancel(processID: number, secretKey: unknown): void;
}

/** The part of a node-postgres client that is used here. Its types may not be installed. */
export interface PostgresClient {
  readonly constructor: new (options: object) => PostgresClient;
  readonly connection: Connection;
  readonly host: string;
  readonly port: number;
  readonly ssl: unknown;
  readonly processID: number | null;
  readonly secretKey: unknown;
  end(): Promise<void>;
}

/**
 * Sends the protocol's CancelRequest, which has no answer. Closing a connection is not enough: the server notices that
 * only when the statement ends, and keeps its locks until then. Resolves when the server has taken the request.
 *
 * The request goes the way that the pool's `options` give every connection. A connector's `stream` may be the only way
 * to the server, and a proxy may insist on TLS.
 */
export async function cancelStatement(client: PostgresClient, options: { stream?: unknown }): Promise<void> {
  const { host, port, ssl, processID, secretKey } = client;
  // A stream that is given as an object is the very one that hangs.
  if (processID === null || typeof options.stream === 'object') return;
  const { connection } = new client.constructor(options);
  const close = (): void => connection.stream.destroy();
  const cancel = (): void => connection.cancel(processID, secretKey);
  connection.on('error', close).once('sslconnect', cancel);
  connection.once('connect', () => {
    if (!ssl) cancel();
    else if (connection.sslNegotiation !== 'direct') connection.requestSsl();
  });
  if (host.startsWith('/')) connection.connect(`${host}/.s.PGSQL.${port}`);
  else connection.connect(port, host);
  connection.stream.unref?.();
  const timer = setTimeout(close, CONNECT_TIMEOUT_MS).unref();
  await new Promise((resolve) => connection.once('end', resolve));
  clearTimeout(timer);
}
