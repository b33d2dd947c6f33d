import { globalTimersAreFake } from '../../common/timers.js';
import { Connection } from './connection.js';
import type { Dialer } from './dialer.js';
import type { SocketBudget } from './socket-budget.js';

/** Bounds the memory that keep-alive takes across all origins. */
const MAX_IDLE = 4_096;

/**
 * Keeps idle connections by origin, in the part of the budget that no request holds. undici's own pool searches all of
 * an origin's connections for each request, and cannot drop one that is still connecting when its request times out.
 */
export class ConnectionPool {
  closed = false;
  private readonly all = new Set<Connection>();
  /** Longest idle first. */
  private readonly idle = new Set<Connection>();
  private readonly idleByOrigin = new Map<string, Connection[]>();

  constructor(
    private readonly dialer: Dialer,
    private readonly budget: SocketBudget,
  ) {}

  take(url: URL): Connection {
    const connection = this.idleByOrigin.get(url.origin)?.at(-1);
    // undici waits for the global `setImmediate` before it uses a connection again.
    if (!connection || globalTimersAreFake()) return this.open(url);
    this.removeIdle(connection);
    return connection;
  }

  open(url: URL): Connection {
    this.trimIdle();
    const connection = new Connection(url.origin, url, this.dialer);
    connection.client.on('disconnect', () => this.idle.has(connection) && this.drop(connection));
    this.all.add(connection);
    return connection;
  }

  release(connection: Connection): void {
    if (this.idle.size >= MAX_IDLE) return this.drop(connection);
    connection.reused = true;
    this.idle.add(connection);
    const connections = this.idleByOrigin.get(connection.origin);
    if (connections) connections.push(connection);
    else this.idleByOrigin.set(connection.origin, [connection]);
  }

  drop(connection: Connection): void {
    this.removeIdle(connection);
    if (this.all.delete(connection)) void connection.destroy();
  }

  /** Closes the connections that have been idle longest, until at most `keep` are left. */
  trimIdle(keep = this.budget.free): void {
    for (const connection of this.idle) {
      if (this.idle.size <= keep) return;
      this.drop(connection);
    }
  }

  async close(): Promise<void> {
    this.closed = true;
    const connections = [...this.all];
    this.all.clear();
    this.idle.clear();
    this.idleByOrigin.clear();
    await Promise.all(connections.map((connection) => connection.destroy()));
  }

  private removeIdle(connection: Connection): void {
    if (!this.idle.delete(connection)) return;
    const connections = this.idleByOrigin.get(connection.origin)!;
    connections.splice(connections.lastIndexOf(connection), 1);
    if (connections.length === 0) this.idleByOrigin.delete(connection.origin);
  }
}
