import type { QueryRunner } from 'typeorm';
import { performance } from '../../common/timers.js';
import type { Database } from '../database.js';

const BEGIN = 'START TRANSACTION';
/** A connection that is never idle returns neither to the app's pool nor to a pooler's, so it is passed on only this long. */
const PASS_ON_MS = 250;

type Query = (text: string, parameters?: unknown[], structured?: boolean) => Promise<unknown>;

/**
 * One of the app's connections, passed from one transaction to the next. A round trip costs more than a small
 * statement does, so a transaction's last statement, its COMMIT and the next one's BEGIN travel together.
 */
export class PostgresRelay {
  /** Whether a transaction has been begun that no runner has taken up. */
  isOpen = false;
  private readonly holder: QueryRunner;
  private readonly passOnUntil = performance.now() + PASS_ON_MS;
  private ending: string | undefined;
  private committing: Promise<unknown> | undefined;
  private unanswered = 0;

  constructor(
    private readonly db: Database,
    private readonly isAwaited: () => boolean,
  ) {
    this.holder = db.app.createQueryRunner();
  }

  /** A runner for one transaction. Releasing it ends its use of the connection, and leaves the connection here. */
  lend(): QueryRunner {
    const runner = this.db.app.createQueryRunner();
    const query = runner.query.bind(runner) as Query;
    const relayed: Query = (text, ...rest) => {
      if (runner.isReleased) return query(text, ...rest);
      // A statement that the handler did not await must not autocommit behind a COMMIT that fails.
      if (this.committing && text !== 'ROLLBACK') return this.committing.then(() => relayed(text, ...rest));
      if (this.isOpen) {
        this.isOpen = false;
        if (text === BEGIN) return Promise.resolve();
        // Such a statement, or an after-commit subscriber's, is no part of the next transaction.
        return Promise.all([query('ROLLBACK'), query(text, ...rest)]).then(([, result]) => result);
      }
      if (text === 'COMMIT' && this.ending !== undefined) return this.commit(query);
      this.unanswered++;
      return query(text, ...rest).finally(() => this.unanswered--);
    };
    return Object.assign(runner, { query: relayed, connect: () => this.holder.connect() });
  }

  /**
   * Sends a statement without parameters ahead of the lent runner's COMMIT, which is skipped if the statement fails.
   * Declines while a statement is unanswered, as that may be a savepoint that TypeORM has not counted yet.
   */
  endWith(statement: string): boolean {
    if (this.unanswered === 0) this.ending = statement;
    return this.unanswered === 0;
  }

  /** Gives the connection back to the pool. */
  async release(): Promise<void> {
    const { db, holder } = this;
    if (this.isOpen) await db.rollBackOrDiscard(holder, holder.query('ROLLBACK'));
    await holder.release();
  }

  private commit(query: Query): Promise<unknown> {
    this.isOpen = this.isAwaited() && performance.now() < this.passOnUntil;
    const text = `${this.ending}; COMMIT${this.isOpen ? `; ${BEGIN}` : ''}`;
    this.ending = undefined;
    return (this.committing = query(text).then(() => (this.committing = undefined)));
  }
}
