import type { DataSource } from 'typeorm';
import { nextTurn, performance, sleep } from '../../common/timers.js';
import type { Session } from '../session.js';
import { join, raw, sql, type Sql, type SqlValue } from '../sql.js';
import type { StorageFailure } from '../storage-error.js';
import type { NewColumn } from './alteration.js';
import {
  assign,
  columnDefinitions,
  indexStatements,
  type ColumnType,
  type TableDefinition,
  type UpdateEach,
} from './dialect.js';
import { StepwiseDialect } from './stepwise.js';

const TYPES: Record<ColumnType, string> = {
  serial: 'INTEGER PRIMARY KEY AUTOINCREMENT',
  key: 'TEXT',
  text: 'TEXT',
  bytes: 'BLOB',
  bigint: 'INTEGER',
  integer: 'INTEGER',
};

const TURN_TIMEOUT_MS = 20_000;

interface Connection {
  readonly inTransaction: boolean;
  prepare(text: string): { safeIntegers(on: boolean): unknown };
}

/** SQLite through better-sqlite3. An in-memory database can have no second connection, so the app's is borrowed. */
export class SqliteDialect extends StepwiseDialect {
  readonly name = 'sqlite';
  readonly columnTypes = TYPES;
  readonly now = raw("CAST(unixepoch('subsec') * 1000 AS INTEGER)");
  readonly begin = 'BEGIN IMMEDIATE';
  override readonly sharesConnection = true;
  private connection: Connection | undefined;

  constructor() {
    super(undefined);
  }

  ownOptions(app: DataSource): Record<string, unknown> {
    const connection = (app.driver as unknown as { databaseConnection: Connection }).databaseConnection;
    this.connection = connection;
    // The connection's settings and its closing stay the app's business.
    // A plain function, because TypeORM 0.3.26 calls it without `new` and TypeORM 1 with it.
    function borrow(): object {
      return {
        // The app may have asked for integers as BigInt.
        prepare: (text: string): unknown => connection.prepare(text).safeIntegers(false),
        pragma(): void {},
        exec(): void {},
        close(): void {},
      };
    }
    return { driver: borrow, database: ':memory:', prepareDatabase: undefined };
  }

  appPoolSize(): number {
    return 1;
  }

  /**
   * Waits for a turn of the event loop in which no transaction is open. The driver is synchronous, so the work that
   * follows ends within that turn, and neither the app's statements nor its rollback can mix with it.
   */
  async prepare(): Promise<void> {
    const deadline = performance.now() + TURN_TIMEOUT_MS;
    for (await nextTurn(); this.connection?.inTransaction; await nextTurn()) {
      if (performance.now() > deadline) {
        throw new Error("a transaction holds SQLite's only connection. Inside one, pass its manager to emit().");
      }
      await sleep(1);
    }
  }

  protected async abandon(): Promise<void> {}

  classify({ code }: { code?: unknown }): StorageFailure {
    if (String(code).startsWith('SQLITE_BUSY')) return 'contention';
    return /^SQLITE_(CONSTRAINT|TOOBIG)/.test(String(code)) ? 'refused' : 'unavailable';
  }

  createSchema(): string[] {
    return [];
  }

  createTable(table: TableDefinition): string[] {
    const columns = columnDefinitions(table, TYPES).join(',\n  ');
    return [`CREATE TABLE IF NOT EXISTS ${table.name} (\n  ${columns}\n)`, ...indexStatements(table, table.name)];
  }

  addColumns(columns: readonly NewColumn[]): string[] {
    return columns.map(({ table, name, type }) => `ALTER TABLE ${table} ADD COLUMN ${name} ${TYPES[type]}`);
  }

  dropColumns(columns: readonly NewColumn[]): string[] {
    return columns.map(({ table, name }) => `ALTER TABLE ${table} DROP COLUMN ${name}`);
  }

  withMigrationLock(session: Session, work: () => Promise<void>): Promise<void> {
    return session.atomically(work);
  }

  forUpdate(): Sql {
    return raw('');
  }

  protected literalTable(names: readonly string[], rows: readonly SqlValue[][]): Sql {
    const columns = raw(names.map((name, index) => `column${index + 1} AS ${name}`).join(', '));
    return sql`(SELECT ${columns} FROM (VALUES ${join(rows.map((cells) => sql`(${join(cells)})`))}))`;
  }

  protected updateJoined<Item>({ table, set }: UpdateEach<Item>, given: Sql, matching: Sql): Sql {
    return sql`UPDATE ${table} AS t SET ${assign(set)} FROM ${given} v WHERE ${matching}`;
  }
}
