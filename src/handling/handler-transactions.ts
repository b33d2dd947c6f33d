import type { EntityManager, QueryRunner } from 'typeorm';
import { WebhookConfigError } from '../common/errors.js';
import { Semaphore } from '../common/semaphore.js';
import { sleep } from '../common/timers.js';
import type { Database } from '../database/database.js';
import { PostgresRelay } from '../database/dialects/postgres-relay.js';
import { watchForRollback } from '../database/dialects/rollback-watch.js';
import { readSnapshotRule, type SnapshotRule } from '../database/dialects/snapshot-rule.js';
import type { AmbientTransactions, WebhooksOptions } from '../options/options.js';
import { closingCall, LEASE_LOST, lockInTransaction, markInTransaction, type Mark } from './event-marks.js';
import { Interruption, type HandlerRun } from './handler-run.js';
import { keptOpen, privateView, rollBackAll, seal } from './sealed-runner.js';

/** Runs a handler, and gives the mark to commit with its writes. */
type Work = (manager: EntityManager) => Promise<Mark>;

const SERIALIZATION_FAILURE = '40001';
const MOST_RERUNS = 8;
const RERUN_WAIT_MS = 20;

/** Runs handlers in transactions of the app's data source. */
export class HandlerTransactions {
  /** Half of the app's pool, so that a handler that also uses an injected repository finds a connection. */
  private readonly slots: Semaphore;
  private readonly ambient: AmbientTransactions | undefined;
  private readonly mayPassOn: boolean;
  /** Connections on their way to the handlers that have just been given a slot. */
  private readonly passedOn: PostgresRelay[] = [];
  /** Read in the first transaction. */
  private rule: SnapshotRule | undefined;

  constructor(
    private readonly db: Database,
    { transactions, around }: WebhooksOptions,
  ) {
    this.slots = new Semaphore(Math.max(1, Math.floor(db.dialect.appPoolSize(db.app) / 2)));
    this.ambient = transactions;
    // An app may set up each connection that it takes for the tenant that `around` has named.
    this.mayPassOn = !around;
  }

  /** Whether handlers are waiting for a connection. */
  get isQueueing(): boolean {
    return this.slots.hasWaiting;
  }

  get coverAllHandlers(): boolean {
    return this.ambient !== undefined;
  }

  /** Commits if `work` succeeds. Rolls back as soon as it fails or the run is cut short. `urgent` work goes first. */
  async run(run: HandlerRun, urgent: boolean, work: Work): Promise<void> {
    const { db, ambient, slots } = this;
    run.stopClock();
    await slots.acquire(urgent);
    let relay = this.passedOn.pop();
    try {
      for (let reruns = 0; ; reruns++) {
        if (run.reason) throw run.reason;
        if (db.dialect.sharesConnection) await db.dialect.prepare(db.app.createQueryRunner());
        try {
          if (ambient) return await this.inAmbient(ambient, run, work);
          if (db.dialect.name === 'postgres') relay ??= new PostgresRelay(db, () => this.mayPassOn && slots.hasWaiting);
          return await this.inOwn(run, work, relay);
        } catch (error) {
          await relay?.release();
          relay = undefined;
          const { code } = Object(error) as { code?: unknown };
          if (code === LEASE_LOST) throw takenOver();
          // At a strict isolation level the marks of neighbouring events collide, through no fault of their handlers.
          if (!this.rule?.lockFirst || code !== SERIALIZATION_FAILURE || reruns === MOST_RERUNS) throw error;
          run.renewEvent();
          await sleep(Math.random() * RERUN_WAIT_MS * (reruns + 1));
        }
      }
    } finally {
      if (relay?.isOpen && slots.hasWaiting) this.passedOn.push(relay);
      else await relay?.release();
      slots.release();
    }
  }

  private async inOwn(run: HandlerRun, work: Work, relay: PostgresRelay | undefined): Promise<void> {
    const { app, dialect } = this.db;
    const runner =
      relay?.lend() ?? (dialect.sharesConnection ? privateView(app.createQueryRunner()) : app.createQueryRunner());
    try {
      // Waiting for the app's pool is no sign of a dead connection.
      await runner.connect();
      await this.db.orAbandon(runner, runner.startTransaction());
      await keptOpen(runner, () => this.guarded(run, this.marked(runner.manager, run, work, relay), runner));
      await this.db.orAbandon(runner, runner.commitTransaction());
      // With a savepoint open, TypeORM's commit only releases that savepoint.
      if (runner.isTransactionActive && !dialect.sharesConnection)
        throw new Error('The handler left a nested transaction open. Await it, or commit it, before returning.');
    } catch (error) {
      await this.db.rollBackOrDiscard(runner, rollBackAll(runner));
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
        const working = this.marked(manager, run, work);
        try {
          await this.guarded(run, working, runner);
          finished = true;
        } catch (error) {
          if (!run.reason || !runner) throw error;
          // Once this function ends, the handler's context falls back to a manager that autocommits. So the
          // transaction is ended here, and the context keeps its sealed manager for as long as the handler goes on.
          await this.db.rollBackOrDiscard(runner, rollBackAll(runner));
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

  private async marked(
    manager: EntityManager | null | undefined,
    run: HandlerRun,
    work: Work,
    relay?: PostgresRelay,
  ): Promise<void> {
    const session = manager && this.db.joining(manager);
    if (!manager || !session)
      throw new WebhookConfigError(
        'transactions.current() must give the manager of the transaction that transactions.run opened.',
      );
    const rule = (this.rule ??= await readSnapshotRule(session));
    if (rule.lockFirst && !(await lockInTransaction(session, run.job))) throw takenOver();
    // In an ambient transaction, SQLite's runner is the whole app's.
    const isShared = this.ambient && session.dialect.sharesConnection;
    const rolledBack = isShared ? undefined : watchForRollback(session.dialect, session.runner);
    const mark = await work(manager);
    const lost = rolledBack?.();
    if (lost) throw lost;
    // A handler that has committed by itself leaves no COMMIT to carry the mark.
    const call = relay && session.runner.isTransactionActive && closingCall(session.dialect, mark);
    if (call && relay.endWith(call)) return;
    if (!(await markInTransaction(session, mark, rule))) throw takenOver();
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

function takenOver(): Interruption {
  return new Interruption('Another worker has taken the event over.');
}
