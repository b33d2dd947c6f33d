import type { DataSource, EntitySubscriberInterface } from 'typeorm';
import { performance } from '../common/timers.js';
import { settlesWithin } from '../common/waiting.js';
import type { PoolAccess } from './dialects/pool-access.js';
import { withoutRootSpans } from './untraced.js';

/** While every node is read-only, an app that goes on reading must not pay for a new connection each time. */
const SHORTEST_LIFE_MS = 500;
const ANSWER_TIMEOUT_MS = 1_000;

interface Standing {
  readonly firstUsedAt: number;
  writableAt: number;
}

/**
 * After a failover, a pool can hold healthy connections to a read-only node for good. Once a write has been refused for
 * that reason, each connection is asked before its next use, and replaced if it cannot write.
 */
export class FailoverGuard implements EntitySubscriberInterface {
  private readonly standings = new WeakMap<object, Standing>();
  private readonly undo: (() => void)[] = [];
  private refusedAt = -Infinity;
  private closed = false;

  constructor(private readonly access: PoolAccess) {}

  /** Given `askEveryMs`, connections are also asked that often: one that only reads is never refused. */
  watch(dataSource: DataSource, askEveryMs = Infinity): void {
    const { driver } = dataSource;
    const unguarded = driver.obtainMasterConnection;
    const guarded = async (): Promise<unknown> => {
      for (;;) {
        const loan: unknown = await unguarded.call(driver);
        const connection = this.access.connectionOf(loan);
        if (!this.isInDoubt(connection, askEveryMs) || (await this.canWrite(connection))) return loan;
        this.access.drop(loan);
      }
    };
    driver.obtainMasterConnection = guarded;
    dataSource.subscribers.push(this);
    this.undo.push(() => {
      if (driver.obtainMasterConnection === guarded) driver.obtainMasterConnection = unguarded;
      const index = dataSource.subscribers.indexOf(this);
      if (index >= 0) dataSource.subscribers.splice(index, 1);
    });
  }

  afterQuery({ error }: { error?: unknown }): void {
    if (error && this.access.isReadOnlyError(error)) this.refusedAt = performance.now();
  }

  close(): void {
    this.closed = true;
    for (const undo of this.undo.splice(0)) undo();
  }

  private isInDoubt(connection: object, askEveryMs: number): boolean {
    const now = performance.now();
    const standing = this.standings.get(connection);
    if (!standing) this.standings.set(connection, { firstUsedAt: now, writableAt: -Infinity });
    if (!standing || this.closed || now - standing.firstUsedAt < SHORTEST_LIFE_MS) return false;
    const { firstUsedAt, writableAt } = standing;
    return writableAt < this.refusedAt || now - Math.max(firstUsedAt, writableAt) > askEveryMs;
  }

  private async canWrite(connection: object): Promise<boolean> {
    const askedAt = performance.now();
    const answer = withoutRootSpans(() => this.access.isReadOnly(connection));
    if (!(await settlesWithin(answer, ANSWER_TIMEOUT_MS))) return false;
    const isReadOnly = await answer.catch(() => undefined);
    if (isReadOnly) this.refusedAt = askedAt;
    if (isReadOnly !== false) return false;
    this.standings.get(connection)!.writableAt = askedAt;
    return true;
  }
}
