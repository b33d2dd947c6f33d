import { Logger } from '@nestjs/common';
import { DataSource, type DataSourceOptions, type EntityManager, type EntitySchema, type QueryRunner } from 'typeorm';
import { WebhookInputError } from '../common/errors.js';
import { newId } from '../common/keys.js';
import { clearTimeout, setTimeout, sleep } from '../common/timers.js';
import { comesTrue, settlesWithin } from '../common/waiting.js';
import type { Dialect } from './dialects/dialect.js';
import { dialectFor } from './dialects/index.js';
import { FailoverGuard } from './failover-guard.js';
import { assertMigrated, assertRights, upgradeOrExplain } from './migrations/checks.js';
import { FORMAT_VERSION } from './migrations/index.js';
import { Session } from './session.js';
import { sql, type Sql } from './sql.js';
import { failureOf, WebhookStorageError } from './storage-error.js';
import type { Tables } from './tables.js';
import { withoutRootSpans } from './untraced.js';

/** A connection that is silent for this long is taken for dead. */
const SESSION_TIMEOUT_MS = 30_000;
/** For work that grows with the data, such as a migration. */
export const LONG_SESSION_MS = 6 * 3_600_000;
const CONTENTION_RETRIES = 4;
const ROLLBACK_TIMEOUT_MS = 1_000;
const CLOSE_TIMEOUT_MS = 1_000;
/** An idle worker only reads, and on a demoted primary would find no work for ever. */
const CHECK_WRITABLE_EVERY_MS = 5_000;
const SLOW_MIGRATION_MS = 5_000;
const SLOW_MIGRATION =
  'The webhook migration is waiting for another instance, or for a long transaction such as a backup.';

/** The module's own small pool on the app's database, so that the app's settings and load never reach it. */
export class Database {
  readonly tables: Tables;
  private readonly busy = new Set<QueryRunner>();
  private readonly failover: FailoverGuard | undefined;

  private constructor(
    readonly app: DataSource,
    private readonly own: DataSource,
    readonly dialect: Dialect,
  ) {
    this.tables = dialect.tables;
    dialect.aside = (work): Promise<void> => this.session(work);
    this.failover = dialect.poolAccess && new FailoverGuard(dialect.poolAccess);
    this.failover?.watch(own, CHECK_WRITABLE_EVERY_MS);
    // Handlers' transactions, and emits with a manager, write through the app's pool.
    this.failover?.watch(app);
  }

  /** Connects beside an initialised data source. It does not look at the tables. */
  static async open(
    app: DataSource,
    { schema, entities }: { schema?: string; entities?: (dialect: Dialect) => EntitySchema[] } = {},
  ): Promise<Database> {
    const dialect = dialectFor(app.options, schema);
    const { replication } = app.options as { replication?: { master: object } };
    const own = new DataSource({
      ...app.options,
      // TypeORM ignores a top-level URL under replication, and it must not win over the primary's host here.
      ...(replication && { url: undefined, ...replication.master }),
      replication: undefined,
      entities: entities?.(dialect) ?? [],
      subscribers: [],
      migrations: [],
      namingStrategy: undefined,
      entityPrefix: undefined,
      synchronize: false,
      dropSchema: false,
      migrationsRun: false,
      cache: false,
      logging: false,
      logger: undefined,
      maxQueryExecutionTime: undefined,
      ...dialect.ownOptions(app),
    } as DataSourceOptions);
    await withoutRootSpans(() => own.initialize());
    for (const dataSource of [app, own]) dialect.guardPool(dataSource);
    return new Database(app, own, dialect);
  }

  /** Creates or upgrades the tables, for a role that need not be able to use them. */
  async upgrade(): Promise<{ from: number; to: number }> {
    const from = await this.session(upgradeOrExplain, LONG_SESSION_MS);
    return { from, to: Math.max(from, FORMAT_VERSION) };
  }

  /** Makes the tables ready for this instance. */
  async migrate(): Promise<void> {
    const warning = setTimeout(() => new Logger('Webhooks').warn(SLOW_MIGRATION), SLOW_MIGRATION_MS).unref();
    await this.upgrade().finally(() => clearTimeout(warning));
    await this.session(assertRights);
  }

  assertMigrated(): Promise<void> {
    return this.session(assertMigrated);
  }

  /** Tells this database from others that share a queue server. */
  installationId(): Promise<string> {
    return this.session(async (session) => {
      await this.addMeta(session, 'installation', newId('in'));
      const [row] = await session.rows<{ value: string }>(
        sql`SELECT value FROM ${this.tables.meta} WHERE name = 'installation'`,
      );
      return row!.value;
    });
  }

  /** Takes or extends the right to do a job that only one instance should do at a time. */
  holdDuty(duty: string, holder: string, forMs: number): Promise<boolean> {
    const { dialect, tables } = this;
    return this.session(async (session) => {
      const take = sql`
        UPDATE ${tables.meta} SET value = ${holder}, expires_at = ${dialect.fromNow(forMs)}
        WHERE name = ${duty} AND (value = ${holder} OR expires_at IS NULL OR expires_at <= ${dialect.now})`;
      if ((await session.run(take)) > 0) return true;
      await this.addMeta(session, duty, '');
      return (await session.run(take)) > 0;
    });
  }

  rows<Row>(statement: Sql): Promise<Row[]> {
    // Where transactions are serializable by default, even a read can lose a fight.
    return this.retrying((session) => session.rows<Row>(statement));
  }

  run(statement: Sql): Promise<number> {
    return this.retrying((session) => session.run(statement));
  }

  /** `work` may run again after a deadlock, and must wait for nothing but its session. */
  transaction<T>(work: (session: Session) => Promise<T>, timeoutMs?: number): Promise<T> {
    return this.retrying((session) => session.atomically(() => work(session)), timeoutMs);
  }

  /** A session for work that is atomic, and so can run again when it loses a fight for a lock. */
  async retrying<T>(work: (session: Session) => Promise<T>, timeoutMs?: number): Promise<T> {
    for (let retries = 0; ; retries++) {
      try {
        return await this.session(work, timeoutMs);
      } catch (error) {
        if (failureOf(error) !== 'contention' || retries === CONTENTION_RETRIES) throw error;
        await sleep(Math.random() * 20);
      }
    }
  }

  session<T>(work: (session: Session) => Promise<T>, timeoutMs?: number): Promise<T> {
    const runner = this.own.createQueryRunner();
    return withoutRootSpans(() => this.orAbandon(runner, this.use(runner, work), timeoutMs));
  }

  /** Settles as `work` does, unless the time runs out first. Then the runner's connection is cut. */
  async orAbandon<T>(runner: QueryRunner, work: Promise<T>, timeoutMs = SESSION_TIMEOUT_MS): Promise<T> {
    let timer: NodeJS.Timeout | undefined;
    const timedOut = new Promise<never>((_, reject) => {
      timer = setTimeout(() => {
        this.dialect.discard(runner);
        reject(new WebhookStorageError('unavailable', `no answer in ${timeoutMs / 1000} s.`));
      }, timeoutMs).unref();
    });
    try {
      return await Promise.race([work, timedOut]);
    } finally {
      clearTimeout(timer);
    }
  }

  /** A rollback waits behind a statement that hangs, and would keep its connection and its locks for as long. */
  async rollBackOrDiscard(runner: QueryRunner, rollback: Promise<unknown>): Promise<void> {
    await this.orAbandon(runner, rollback, ROLLBACK_TIMEOUT_MS).catch(() => this.dialect.discard(runner));
  }

  /** A session inside the caller's transaction, or `undefined` when the manager is in none. */
  joining(manager: EntityManager): Session | undefined {
    if (typeof manager?.query !== 'function' || typeof manager.connection !== 'object') {
      throw new WebhookInputError(
        "manager must be a TypeORM EntityManager, such as the one a transaction's callback gets.",
      );
    }
    const runner = manager.queryRunner;
    if (runner?.isReleased)
      throw new WebhookInputError("The manager's transaction has ended. Await this call inside it.");
    if (!runner?.isTransactionActive) return undefined;
    if (manager.connection !== this.app) {
      throw new WebhookInputError(
        "manager belongs to another data source than the webhook tables. See the module's dataSource option.",
      );
    }
    return new Session(this.dialect, runner, true);
  }

  async close(): Promise<void> {
    this.failover?.close();
    if (!this.own.isInitialized) return;
    if (!(await comesTrue(() => this.busy.size === 0, CLOSE_TIMEOUT_MS)))
      this.busy.forEach((runner) => this.dialect.discard(runner));
    await settlesWithin(this.own.destroy(), CLOSE_TIMEOUT_MS);
  }

  private async use<T>(runner: QueryRunner, work: (session: Session) => Promise<T>): Promise<T> {
    this.busy.add(runner);
    try {
      await this.dialect.prepare(runner).catch((error: unknown) => {
        throw new WebhookStorageError('unavailable', error);
      });
      return await work(new Session(this.dialect, runner, false));
    } catch (error) {
      // Not every statement passes TypeORM's subscribers.
      this.failover?.afterQuery({ error });
      throw error;
    } finally {
      this.busy.delete(runner);
      await runner.release();
    }
  }

  private addMeta(session: Session, name: string, value: string): Promise<void> {
    const columns = { name: ['text', (): string => name], value: ['text', (): string => value] } as const;
    return this.dialect.insert(session, { table: this.tables.meta, items: [name], columns }, { key: 'name' });
  }
}
