import type { DataSource, QueryResult, QueryRunner } from 'typeorm';
import type { Rights } from '../rights/rights.js';
import type { Session } from '../session.js';
import { join, raw, sql, type Sql } from '../sql.js';
import type { StorageFailure } from '../storage-error.js';
import { tablesNamed, type Tables } from '../tables.js';
import type { NewColumn } from './alteration.js';
import type { PoolAccess } from './pool-access.js';

/** A `time` is given as milliseconds from now, because only the database's clock is trusted. */
export type ValueKind = 'text' | 'integer' | 'bytes' | 'time';
export type Cell = string | number | Buffer | null;

/** Many rows for one statement. Each column says its kind and how to read it from an item. */
export interface Rows<Item> {
  readonly items: readonly Item[];
  readonly columns: Readonly<Record<string, readonly [ValueKind, (item: Item) => Cell]>>;
}

export interface Insert<Item> extends Rows<Item> {
  readonly table: Sql;
}

/** Parents whose `unique` column is taken are skipped, and their children with them. */
export interface LinkedInsert<Parent, Child> {
  readonly parents: Insert<Parent>;
  readonly children: Insert<Child>;
  readonly unique: string;
  /** The parent's and the child's column that hold the same, newly made id. */
  readonly link: readonly [parent: string, child: string];
  /** Read from the new parents, aliased `t`. */
  readonly returning: Sql;
}

export type Assignments = Readonly<Record<string, Sql>>;

/** Updates the rows `t` that match the given rows `v` by `key`. An assignment reads no other column that is assigned. */
export interface UpdateEach<Item> extends Insert<Item> {
  readonly key: string;
  readonly set: Assignments;
  readonly where: Sql;
}

/** Locks and updates a bounded number of rows `t`. Assignments read no column that is assigned before them. */
export interface UpdateSome {
  readonly table: Sql;
  readonly key: string;
  readonly where: Sql;
  readonly orderBy?: Sql;
  readonly limit: number;
  readonly skipLocked?: boolean;
  readonly set: Assignments;
  readonly returning: Sql;
}

export type ColumnType = 'serial' | 'key' | 'text' | 'bytes' | 'bigint' | 'integer';

export interface IndexDefinition {
  readonly columns: string;
  readonly unique?: boolean;
  /** Leaves rows out where the database can; queries must be right either way. */
  readonly where?: string;
}

export interface TableDefinition {
  readonly name: string;
  /** A type, then the rest of the column's definition. */
  readonly columns: Readonly<Record<string, readonly [ColumnType, string?]>>;
  readonly primaryKey?: string;
  readonly indexes?: Readonly<Record<string, IndexDefinition>>;
  /** Rows are rewritten often. */
  readonly churns?: boolean;
}

export type Answer = Pick<QueryResult, 'records' | 'affected'>;
/** Runs work on one of the module's own connections. */
export type Aside = (work: (session: Session) => Promise<void>) => Promise<void>;

export const OWN_POOL_SIZE = 6;
export const CONNECT_TIMEOUT_MS = 4_000;
/** How long a discarded connection's release waits for its statement to be stopped. */
export const CANCEL_WAIT_MS = 1_000;

/** Everything in which the supported databases differ. */
export abstract class Dialect {
  abstract readonly name: 'postgres' | 'mysql' | 'sqlite';
  /** The database's clock, in milliseconds since 1970. */
  abstract readonly now: Sql;
  abstract readonly begin: string;
  abstract readonly placeholder: (position: number) => string;
  /** Whether the app and the module share one connection. */
  readonly sharesConnection: boolean = false;
  /** These two are absent where there is no server. */
  readonly poolAccess?: PoolAccess;
  readonly rights?: Rights;
  /** Set once the module's own pool is open. */
  aside?: Aside;
  readonly tables: Tables = tablesNamed((name) => raw(this.qualify(name)));

  constructor(readonly schema: string | undefined) {}

  qualify(table: string): string {
    return this.schema === undefined ? table : `${this.quote(this.schema)}.${table}`;
  }

  fromNow(ms: number): Sql {
    return sql`(${this.now} + ${Math.round(ms)})`;
  }

  /** The most bytes of a body that one statement can carry. */
  get largestBody(): number {
    return Infinity;
  }

  /** What the module's own data source changes in the app's options. */
  abstract ownOptions(app: DataSource): Record<string, unknown>;
  abstract appPoolSize(app: DataSource): number;
  /** Resolves when the runner is connected and may be used. */
  abstract prepare(runner: QueryRunner): Promise<void>;
  /** Cuts a connection that has stopped answering, and stops its statement on the server. */
  protected abstract abandon(runner: QueryRunner): Promise<void>;
  abstract classify(error: { code?: unknown }): StorageFailure;

  abstract readonly columnTypes: Readonly<Record<ColumnType, string>>;
  abstract createSchema(): string[];
  abstract createTable(table: TableDefinition): string[];
  abstract addColumns(columns: readonly NewColumn[]): string[];
  abstract dropColumns(columns: readonly NewColumn[]): string[];
  abstract withMigrationLock(session: Session, work: () => Promise<void>): Promise<void>;

  abstract isIn(column: string, values: readonly string[] | readonly number[]): Sql;
  abstract limit(count: number): Sql;
  abstract forUpdate(skipLocked?: boolean): Sql;
  /** Inserts rows. Given `conflict`, a row whose key is taken is skipped, or updated if there is a `set`. */
  abstract insert<Item>(session: Session, rows: Insert<Item>, conflict?: Conflict): Promise<void>;
  abstract insertLinked<Parent, Child, Row>(session: Session, insert: LinkedInsert<Parent, Child>): Promise<Row[]>;
  /** Gives the keys of the rows that were updated. */
  abstract updateEach<Item>(session: Session, update: UpdateEach<Item>): Promise<(string | number)[]>;
  abstract updateSome<Row>(session: Session, update: UpdateSome): Promise<Row[]>;
  /** Runs one query for each key, with that key's limit, and joins the results. */
  abstract forEachKey(limits: ReadonlyMap<string, number>, query: (key: Sql, limit: Sql) => Sql): Sql;
  /** A table of `column` and its least `of`, by default `due_at`, read by skipping through an index on the two. */
  abstract earliestPer(table: Sql, column: string, of?: string): Sql;

  /**
   * Keeps the runner's connection from being used again. A rollback can fail on a live one, as under node-postgres's
   * `query_timeout`, and the next user's writes would then join the open transaction.
   */
  discard(runner: QueryRunner): void {
    if (runner.isReleased) return;
    const abandoned = Promise.allSettled([this.abandon(runner)]);
    // Meanwhile the pool must not get the connection back, nor may a shutdown close the way to the server.
    const release = runner.release.bind(runner);
    runner.release = (): Promise<void> => abandoned.then(release);
  }

  query(runner: QueryRunner, text: string, parameters: unknown[], _inTransaction: boolean): Promise<Answer> {
    return runner.query(text, parameters, true);
  }

  /** Runs one statement of a migration. */
  async migrateBy(session: Session, statement: string): Promise<void> {
    await session.run(raw(statement));
  }

  /** Keeps a connection's failure from ending the process. */
  guardPool(_dataSource: DataSource): void {}

  /** Deletes a bounded number of rows `t` that nobody has locked, and gives it. */
  deleteSome(session: Session, table: Sql, key: string, where: Sql, limit: number): Promise<number> {
    return session.atomically(async () => {
      const keys = await this.keys(session, key, this.pick({ table, key, where, limit, skipLocked: true }));
      return keys.length === 0 ? 0 : session.run(sql`DELETE FROM ${table} WHERE ${this.isIn(key, keys as string[])}`);
    });
  }

  /** A true condition that, where the database can, ends the open transaction once its client is silent this long. */
  endsIfIdle(_ms: number): Sql {
    return raw('1 = 1');
  }

  /** In `forEachKey`: the column holds the key. Order by that column first, so that its own index is read. */
  holdsKey(column: string, key: Sql): Sql {
    return sql`${raw(column)} = ${key}`;
  }

  /** In a conflict's `set`: the value that could not be inserted. */
  proposed(column: string): Sql {
    return raw(`excluded.${column}`);
  }

  /** In a conflict's `set`: the value that is there. */
  existing(column: string): Sql {
    return raw(column);
  }

  protected async keys(session: Session, key: string, query: Sql): Promise<(string | number)[]> {
    return (await session.rows<Record<string, string | number>>(query)).map((row) => row[key]!);
  }

  protected quote(name: string): string {
    return `"${name.replaceAll('"', '""')}"`;
  }

  protected onConflict(conflict: Conflict | undefined): Sql {
    if (!conflict) return raw('');
    const action = conflict.set ? sql`UPDATE SET ${assign(conflict.set)}` : raw('NOTHING');
    return sql`ON CONFLICT (${raw(conflict.key)}) DO ${action}`;
  }

  /** The query that picks and locks the rows of an `updateSome`. */
  protected pick({ table, key, where, orderBy, limit, skipLocked }: Omit<UpdateSome, 'set' | 'returning'>): Sql {
    const order = orderBy ? sql`ORDER BY ${orderBy}` : raw('');
    return sql`SELECT t.${raw(key)} FROM ${table} t WHERE ${where} ${order} ${this.limit(limit)} ${this.forUpdate(skipLocked)}`;
  }
}

export interface Conflict {
  readonly key: string;
  readonly set?: Assignments;
}

export function assign(set: Assignments, prefix = ''): Sql {
  return join(Object.entries(set).map(([column, value]) => sql`${raw(prefix + column)} = ${value}`));
}

export function columnNames<Item>(rows: Rows<Item>): Sql {
  return raw(Object.keys(rows.columns).join(', '));
}

export function columnDefinitions(table: TableDefinition, types: Record<ColumnType, string>): string[] {
  const columns = Object.entries(table.columns).map(([name, [type, rest]]) =>
    `${name} ${types[type]} ${rest ?? ''}`.trim(),
  );
  return table.primaryKey ? [...columns, `PRIMARY KEY (${table.primaryKey})`] : columns;
}

/** For the databases that have partial indexes and create them apart from their table. */
export function indexStatements(table: TableDefinition, qualifiedName: string): string[] {
  return Object.entries(table.indexes ?? {}).map(
    ([name, { columns, unique, where }]) =>
      `CREATE ${unique ? 'UNIQUE ' : ''}INDEX IF NOT EXISTS ${table.name}_${name} ON ${qualifiedName} (${columns})${where ? ` WHERE ${where}` : ''}`,
  );
}
