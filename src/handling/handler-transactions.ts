import type { EntityManager, QueryRunner } from 'typeorm';
import { WebhookConfigError } from '../common/errors.js';
import { Semaphore } from '../common/semaphore.js';
import type { Database } from '../database/database.js';
import type { Session } from '../database/session.js';
import type { AmbientTransactions } from '../options/options.js';
import type { HandlerRun } from './handler-run.js';

type Work = (manager: EntityManager, session: Session) => Promise<void>;

/** Runs handlers in transactions of the app's data source. */
export class HandlerTransactions {
  /** Half of the app's pool, so that a handler that also uses an injected repository finds a connection. */
  private readonly slots: Semaphore;

  constructor(
    private readonly db: Database,
    private readonly ambient: AmbientTransactions | undefined,
  ) {
    this.slots = new Semaphore(Math.max(1, Math.floor(db.dialect.appPoolSize(db.app) / 2)));
  }

  get coverAllHandlers(): boolean {
    return this.ambient !== undefined;
  }

  /** Commits if `work` succeeds. Rolls back as soon as it fails or the run is cut short. */
  async run(run: HandlerRun, work: Work): Promise<void> {
    await this.slots.acquire();
    try {
      if (run.reason) throw run.reason;
      if (this.db.dialect.sharesConnection) await this.db.dialect.prepare(this.db.app.createQueryRunner());
      await (this.ambient ? this.inAmbient(this.ambient, run, work) : this.inOwn(run, work));
    } finally {
      this.slots.release();
    }
  }

  private async inOwn(run: HandlerRun, work: Work): Promise<void> {
    const { app, dialect } = this.db;
    const runner = dialect.sharesConnection ? privateView(app.createQueryRunner()) : app.createQueryRunner();
    try {
      await runner.startTransaction();
      await this.guarded(runner.manager, run, work, true);
      await runner.commitTransaction();
    } catch (error) {
      // Each open savepoint takes one more rollback. It fails only on a dead connection, which rolls back by itself.
      while (
        runner.isTransactionActive &&
        (await Promise.allSettled([runner.rollbackTransaction()]))[0].status === 'fulfilled'
      );
      throw error;
    } finally {
      if (dialect.sharesConnection) seal(runner, false);
      await runner.release();
    }
  }

  private async inAmbient(ambient: AmbientTransactions, run: HandlerRun, work: Work): Promise<void> {
    let finished = false;
    await ambient.run(async () => {
      await this.guarded(ambient.current(), run, work, !this.db.dialect.sharesConnection);
      finished = true;
    });
    if (!finished)
      throw new WebhookConfigError('transactions.run must await the function it is given, and pass its failure on.');
  }

  private async guarded(
    manager: EntityManager | null | undefined,
    run: HandlerRun,
    work: Work,
    canSeal: boolean,
  ): Promise<void> {
    const session = manager && this.db.joining(manager);
    if (!manager || !session)
      throw new WebhookConfigError(
        'transactions.current() must give the manager of the transaction that transactions.run opened.',
      );
    const refuseWrites = (): void => void (canSeal && seal(session.runner, !this.db.dialect.sharesConnection));
    try {
      await new Promise<void>((resolve, reject) => {
        run.onAbort = (): void => {
          refuseWrites();
          reject(run.reason);
        };
        work(manager, session).then(resolve, reject);
      });
    } catch (error) {
      refuseWrites();
      throw error;
    } finally {
      run.onAbort = undefined;
    }
  }
}

/** A handler that outlives its transaction would queue its next write behind the ROLLBACK, where it autocommits. */
function seal(runner: QueryRunner, skipSavepoints: boolean): void {
  const query = runner.query.bind(runner) as (text: string) => Promise<never>;
  runner.query = (text: string): Promise<never> =>
    text.startsWith('ROLLBACK')
      ? query(skipSavepoints ? 'ROLLBACK' : text)
      : Promise.reject(new Error("This handler's transaction has ended, so its manager can no longer be used."));
}

/** SQLite has one runner for the whole app. This view of it has its own manager, and can be sealed alone. */
function privateView(shared: QueryRunner): QueryRunner {
  const own: Record<string | symbol, unknown> = { query: shared.query, manager: undefined };
  const view = new Proxy(shared, {
    get: (target, name): unknown => Reflect.get(Object.hasOwn(own, name) ? own : target, name),
    set: (target, name, value): boolean => Reflect.set(Object.hasOwn(own, name) ? own : target, name, value),
  });
  own.manager = shared.connection.createEntityManager(view);
  return view;
}
