import { setTimeout as sleep } from 'node:timers/promises';
import type { EntityManager, QueryRunner } from 'typeorm';
import { WebhookConfigError } from '../common/errors.js';
import { Semaphore } from '../common/semaphore.js';
import type { Database } from '../database/database.js';
import { readSnapshotRule, type SnapshotRule } from '../database/dialects/snapshot-rule.js';
import type { Session } from '../database/session.js';
import type { AmbientTransactions } from '../options/options.js';
import { lockInTransaction } from './event-leases.js';
import { Interruption, type HandlerRun } from './handler-run.js';

type Work = (manager: EntityManager, session: Session, rule: SnapshotRule) => Promise<void>;

const SERIALIZATION_FAILURE = '40001';
const MOST_RERUNS = 8;
const RERUN_WAIT_MS = 20;
const ROLLBACK_TIMEOUT_MS = 1_000;

/** Runs handlers in transactions of the app's data source. */
export class HandlerTransactions {
  /** Half of the app's pool, so that a handler that also uses an injected repository finds a connection. */
  private readonly slots: Semaphore;
  /** Read in the first transaction. */
  private rule: SnapshotRule | undefined;

  constructor(
    private readonly db: Database,
    private readonly ambient: AmbientTransactions | undefined,
  ) {
    this.slots = new Semaphore(Math.max(1, Math.floor(db.dialect.appPoolSize(db.app) / 2)));
  }

  get coverAllHandlers(): boolean {
    return this.ambient !== undefined;
  }

  /** Commits if `work` succeeds. Rolls back as soon as it fails or the run is cut short. `urgent` work goes first. */
  async run(run: HandlerRun, urgent: boolean, work: Work): Promise<void> {
    run.stopClock();
    await this.slots.acquire(urgent);
    try {
      for (let reruns = 0; ; reruns++) {
        if (run.reason) throw run.reason;
        if (this.db.dialect.sharesConnection) await this.db.dialect.prepare(this.db.app.createQueryRunner());
        try {
          return await (this.ambient ? this.inAmbient(this.ambient, run, work) : this.inOwn(run, work));
        } catch (error) {
          // At a strict isolation level the marks of neighbouring events collide, through no fault of their handlers.
          const collided = this.rule?.lockFirst && (Object(error) as { code?: unknown }).code === SERIALIZATION_FAILURE;
          if (!collided || reruns === MOST_RERUNS) throw error;
          await sleep(Math.random() * RERUN_WAIT_MS * (reruns + 1));
        }
      }
    } finally {
      this.slots.release();
    }
  }

  private async inOwn(run: HandlerRun, work: Work): Promise<void> {
    const { app, dialect } = this.db;
    const runner = dialect.sharesConnection ? privateView(app.createQueryRunner()) : app.createQueryRunner();
    try {
      // Waiting for the app's pool is no sign of a dead connection.
      await runner.connect();
      await this.db.orAbandon(runner, runner.startTransaction());
      await this.guarded(run, this.begin(runner.manager, run, work), runner);
      await this.db.orAbandon(runner, runner.commitTransaction());
    } catch (error) {
      await this.rollBack(runner);
      throw error;
    } finally {
      if (dialect.sharesConnection) seal(runner, false);
      await runner.release();
    }
  }

  private inAmbient(ambient: AmbientTransactions, run: HandlerRun, work: Work): Promise<void> {
    return new Promise((resolve, reject) => {
      let finished = false;
      const inside = async (): Promise<void> => {
        const manager = ambient.current();
        // SQLite's runner is the whole app's.
        const runner = this.db.dialect.sharesConnection ? undefined : manager?.queryRunner;
        const working = this.begin(manager, run, work);
        try {
          await this.guarded(run, working, runner);
          finished = true;
        } catch (error) {
          if (!run.reason || !runner) throw error;
          // Once this function ends, the handler's context falls back to a manager that autocommits. So the
          // transaction is ended here, and the context keeps its sealed manager for as long as the handler goes on.
          await this.rollBack(runner);
          await runner.release();
          reject(error);
          await Promise.allSettled([working]);
          throw error;
        }
      };
      const unawaited = 'transactions.run must await the function it is given, and pass its failure on.';
      Promise.resolve(ambient.run(inside)).then(
        () => (finished ? resolve() : reject(new WebhookConfigError(unawaited))),
        reject,
      );
    });
  }

  private async begin(manager: EntityManager | null | undefined, run: HandlerRun, work: Work): Promise<void> {
    const session = manager && this.db.joining(manager);
    if (!manager || !session)
      throw new WebhookConfigError(
        'transactions.current() must give the manager of the transaction that transactions.run opened.',
      );
    const rule = (this.rule ??= await readSnapshotRule(session));
    if (rule.lockFirst && !(await lockInTransaction(session, run.job)))
      throw new Interruption('Another worker has taken the event over.');
    return work(manager, session, rule);
  }

  /** A rollback waits behind a statement that hangs, and would keep its slot and its locks for as long. */
  private async rollBack(runner: QueryRunner): Promise<void> {
    const { db } = this;
    await db.orAbandon(runner, rollBackAll(runner), ROLLBACK_TIMEOUT_MS).catch(() => db.dialect.discard(runner));
  }

  /** Settles as `working` does, unless the run is cut short first. A failure leaves the runner sealed. */
  private async guarded(run: HandlerRun, working: Promise<void>, runner: QueryRunner | undefined): Promise<void> {
    const refuseWrites = (): void => runner && seal(runner, !this.db.dialect.sharesConnection);
    try {
      await new Promise<void>((resolve, reject) => {
        run.onAbort = (): void => {
          refuseWrites();
          reject(run.reason);
        };
        working.then(resolve, reject);
      });
    } catch (error) {
      refuseWrites();
      throw error;
    } finally {
      run.onAbort = undefined;
    }
  }
}

/** Each open savepoint takes one more rollback. */
async function rollBackAll(runner: QueryRunner): Promise<void> {
  while (runner.isTransactionActive) await runner.rollbackTransaction();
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
