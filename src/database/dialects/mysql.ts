import type { DataSource, QueryRunner } from 'typeorm';
import { distinct } from '../../common/collections.js';
import { performance } from '../../common/timers.js';
import { settlesWithin } from '../../common/waiting.js';
import { MYSQL_RIGHTS } from '../rights/mysql-rights.js';
import type { Session } from '../session.js';
import { join, raw, sql, type Sql, type SqlValue } from '../sql.js';
import { failureOf, WebhookStorageError, type StorageFailure } from '../storage-error.js';
import type { NewColumn } from './alteration.js';
import {
  assign,
  CANCEL_WAIT_MS,
  columnDefinitions,
  CONNECT_TIMEOUT_MS,
  OWN_POOL_SIZE,
  type ColumnType,
  type Conflict,
  type Insert,
  type LinkedInsert,
  type TableDefinition,
  type UpdateEach,
} from './dialect.js';
import { alterBetweenTransactions } from './mysql-alter.js';
import { killIfRunning, runningStatement, type MysqlConnection } from './mysql-kill.js';
import { MYSQL_POOL } from './pool-access.js';
import { StepwiseDialect } from './stepwise.js';

const TYPES: Record<ColumnType, string> = {
  serial: 'BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY',
  // Every text collation, even the binary one, ignores trailing spaces.
  key: 'VARBINARY(100)',
  text: 'LONGTEXT',
  bytes: 'LONGBLOB',
  bigint: 'BIGINT',
  integer: 'INT',
};

const MIGRATION_LOCK_SECONDS = 600;
const WARY_MS = 2_000;
/** More than a number, a time or the quotes around a value take in a statement. */
const CELL_BYTES = 100;
/** More than an INSERT takes without its rows. */
const STATEMENT_BYTES = 1_000;
/** Room for what stands beside a body in its row, such as a request's headers. */
const REST_OF_ROW_BYTES = 256 * 1024;

const CONTENTION = /^ER_(LOCK_DEADLOCK|LOCK_WAIT_TIMEOUT|LOCK_NOWAIT|CHECKREAD)$/;
const REFUSAL = /^ER_(DUP_|DATA_|TRUNCATED_|SIGNAL_|NET_PACKET_|CHECK_CONSTRAINT_)/;

/** MySQL and MariaDB. */
export class MysqlDialect extends StepwiseDialect {
  readonly name = 'mysql';
  readonly columnTypes = TYPES;
  override readonly poolAccess = MYSQL_POOL;
  override readonly rights = MYSQL_RIGHTS;
  readonly now = raw("(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000)");
  readonly begin = 'START TRANSACTION';
  private readonly prepared = new WeakSet<object>();
  private waryUntil = 0;
  /** The server's `max_allowed_packet`. It answers a longer statement by closing the connection. */
  private packetBytes = Infinity;

  /** Bytes travel as hex. */
  override get largestBody(): number {
    return Math.floor((this.packetBytes - REST_OF_ROW_BYTES) / 2);
  }

  ownOptions(app: DataSource): Record<string, unknown> {
    const extra = app.options.extra as { resetOnRelease?: boolean } | undefined;
    return {
      extra: {
        ...extra,
        // A reset would undo `prepare`. Older drivers warn about the option's name.
        ...(extra?.resetOnRelease && { resetOnRelease: false }),
        connectionLimit: OWN_POOL_SIZE,
        waitForConnections: true,
        queueLimit: 0,
        typeCast: true,
        connectTimeout: CONNECT_TIMEOUT_MS,
        charset: 'utf8mb4',
        trace: false,
      },
    };
  }

  appPoolSize({ options }: DataSource): number {
    return (
      (options.extra as { connectionLimit?: number } | undefined)?.connectionLimit ??
      (options as { poolSize?: number }).poolSize ??
      10
    );
  }

  async prepare(runner: QueryRunner): Promise<void> {
    const connection = (await runner.connect()) as object;
    if (this.prepared.has(connection)) return;
    // The default isolation level would block inserts behind a claim.
    await runner.query('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
    // Only MariaDB runs the comment, which frees the locks of a process that froze.
    await runner.query('SET SESSION innodb_lock_wait_timeout = 1 /*M!, idle_transaction_timeout = 5 */');
    const [{ bytes }] = (await runner.query('SELECT @@max_allowed_packet AS bytes')) as [{ bytes: string | number }];
    this.packetBytes = Number(bytes);
    this.prepared.add(connection);
  }

  protected async abandon(runner: QueryRunner): Promise<void> {
    const connection = (await runner.connect()) as MysqlConnection;
    const statement = runningStatement(connection);
    connection.destroy();
    const killing = statement && this.aside?.((session) => killIfRunning(session, connection.threadId, statement));
    if (killing) await settlesWithin(killing, CANCEL_WAIT_MS);
  }

  classify({ code, sqlState }: { code?: unknown; sqlState?: unknown }): StorageFailure {
    if (CONTENTION.test(String(code))) return 'contention';
    // The driver gives MariaDB's own errors the names of MySQL's, so bad data and constraints also go by their class.
    return REFUSAL.test(String(code)) || /^2[23]/.test(String(sqlState)) ? 'refused' : 'unavailable';
  }

  createSchema(): string[] {
    return this.schema === undefined ? [] : [`CREATE DATABASE IF NOT EXISTS ${this.quote(this.schema)}`];
  }

  /** One statement a table: DDL is not transactional here, and a migration that was cut off must be able to go on. */
  createTable(table: TableDefinition): string[] {
    const indexes = Object.entries(table.indexes ?? {}).map(
      ([name, { columns, unique }]) => `${unique ? 'UNIQUE ' : ''}KEY ${table.name}_${name} (${columns})`,
    );
    const parts = [...columnDefinitions(table, TYPES), ...indexes].join(',\n  ');
    return [
      `CREATE TABLE IF NOT EXISTS ${this.qualify(table.name)} (\n  ${parts}\n) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin`,
    ];
  }

  addColumns(columns: readonly NewColumn[]): string[] {
    return this.alter(columns, ({ name, type }) => `ADD COLUMN ${name} ${TYPES[type]}, ALGORITHM = INSTANT`);
  }

  dropColumns(columns: readonly NewColumn[]): string[] {
    return this.alter(columns, ({ name }) => `DROP COLUMN ${name}`);
  }

  override migrateBy(session: Session, statement: string): Promise<void> {
    return statement.startsWith('ALTER TABLE')
      ? alterBetweenTransactions(session, statement)
      : super.migrateBy(session, statement);
  }

  async withMigrationLock(session: Session, work: () => Promise<void>): Promise<void> {
    const name = sql`CONCAT('hookline:', LEFT(COALESCE(${this.schema ?? null}, DATABASE()), 50))`;
    const [lock] = await session.rows<{ total: number }>(
      sql`SELECT GET_LOCK(${name}, ${MIGRATION_LOCK_SECONDS}) AS total`,
    );
    if (lock?.total !== 1)
      throw new WebhookStorageError('contention', 'another instance has been migrating for ten minutes.');
    try {
      await work();
    } finally {
      await session.run(sql`SELECT RELEASE_LOCK(${name})`);
    }
  }

  forUpdate(skipLocked?: boolean): Sql {
    return raw(skipLocked ? 'FOR UPDATE SKIP LOCKED' : 'FOR UPDATE');
  }

  override async insert<Item>(session: Session, rows: Insert<Item>, conflict?: Conflict): Promise<void> {
    for (const items of this.inPackets(rows)) await super.insert(session, { ...rows, items }, conflict);
  }

  /**
   * An insert waits at least a second for a key that an open transaction holds. After one such wait, keys are tried
   * first, so that finding the blocked row of a batch and retrying it hold up neither its neighbours nor a connection.
   */
  override async insertLinked<Parent, Child, Row>(
    session: Session,
    insert: LinkedInsert<Parent, Child>,
  ): Promise<Row[]> {
    const { parents, unique } = insert;
    try {
      if (session.runner.isTransactionActive) {
        insert = { ...insert, parents: await this.withoutRepeats(session, parents, unique) };
      } else if (performance.now() < this.waryUntil) {
        const taken = this.isIn(unique, distinct(parents.items.map(parents.columns[unique]![1])) as string[]);
        await session.rows(sql`SELECT 1 FROM ${parents.table} WHERE ${taken} FOR UPDATE NOWAIT`);
      }
      return await super.insertLinked<Parent, Child, Row>(session, insert);
    } catch (error) {
      if (failureOf(error) === 'contention') this.waryUntil = performance.now() + WARY_MS;
      throw error;
    }
  }

  override proposed(column: string): Sql {
    return raw(`VALUES(${column})`);
  }

  protected override quote(name: string): string {
    return `\`${name.replaceAll('`', '``')}\``;
  }

  protected override onConflict(conflict: Conflict | undefined): Sql {
    if (!conflict) return raw('');
    const column = conflict.key.split(',')[0]!;
    return sql`ON DUPLICATE KEY UPDATE ${assign(conflict.set ?? { [column]: raw(column) })}`;
  }

  protected literalTable(names: readonly string[], rows: readonly SqlValue[][]): Sql {
    const named = (cells: SqlValue[]): SqlValue[] => cells.map((cell, index) => sql`${cell} AS ${raw(names[index]!)}`);
    return sql`(${join(
      rows.map((cells, index) => sql`SELECT ${join(index === 0 ? named(cells) : cells)}`),
      ' UNION ALL ',
    )})`;
  }

  protected updateJoined<Item>({ table, set }: UpdateEach<Item>, given: Sql, matching: Sql): Sql {
    return sql`UPDATE ${table} t, ${given} v SET ${assign(set, 't.')} WHERE ${matching}`;
  }

  private alter(columns: readonly NewColumn[], change: (column: NewColumn) => string): string[] {
    return [
      'SET @hookline_lock_wait = @@lock_wait_timeout, lock_wait_timeout = 1',
      ...columns.map((column) => `ALTER TABLE ${this.qualify(column.table)} ${change(column)}`),
      'SET lock_wait_timeout = @hookline_lock_wait',
    ];
  }

  /**
   * An insert that meets its key locks the gap before that key and the end of the table. In a caller's transaction
   * that would stop every other emit until it ends, so the keys that a plain read can see are left out.
   */
  private async withoutRepeats<Item>(session: Session, rows: Insert<Item>, unique: string): Promise<Insert<Item>> {
    const read = rows.columns[unique]![1];
    const keys = distinct(rows.items.map(read)) as string[];
    if (keys.length === 0) return rows;
    const seen = new Set<unknown>(
      await this.keys(session, unique, sql`SELECT ${raw(unique)} FROM ${rows.table} WHERE ${this.isIn(unique, keys)}`),
    );
    const items = rows.items.filter((item) => {
      const key = read(item);
      return key === null || (!seen.has(key) && seen.add(key));
    });
    return { ...rows, items };
  }

  /** The driver writes values into the statement, bytes as hex and text with escapes, so each may double. */
  private inPackets<Item>({ items, columns }: Insert<Item>): Item[][] {
    const readers = Object.values(columns);
    const room = this.packetBytes - STATEMENT_BYTES;
    const packets: Item[][] = [];
    let left = 0;
    for (const item of items) {
      let bytes = 0;
      for (const [, read] of readers) {
        const cell = read(item);
        bytes += CELL_BYTES + (cell === null || typeof cell === 'number' ? 0 : 2 * Buffer.byteLength(cell));
      }
      if (bytes > room) {
        throw new WebhookStorageError(
          'refused',
          `a row is too large for it. Raise the server's max_allowed_packet from ${this.packetBytes} to at least ${bytes + STATEMENT_BYTES}, and restart the app.`,
        );
      }
      if (bytes > left) {
        packets.push([]);
        left = room;
      }
      packets.at(-1)!.push(item);
      left -= bytes;
    }
    return packets;
  }
}
