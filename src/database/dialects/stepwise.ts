import { chunks, distinct } from '../../common/collections.js';
import type { Session } from '../session.js';
import { join, raw, sql, type Sql, type SqlValue } from '../sql.js';
import {
  assign,
  columnNames,
  Dialect,
  type Conflict,
  type Insert,
  type LinkedInsert,
  type Rows,
  type UpdateEach,
  type UpdateSome,
} from './dialect.js';

const ROWS_PER_STATEMENT = 500;

/** For databases that need a transaction of several statements where PostgreSQL needs one. */
export abstract class StepwiseDialect extends Dialect {
  readonly placeholder = (): string => '?';

  /** A table of literal rows. */
  protected abstract literalTable(names: readonly string[], rows: readonly SqlValue[][]): Sql;
  protected abstract updateJoined<Item>(update: UpdateEach<Item>, given: Sql, matching: Sql): Sql;

  isIn(column: string, values: readonly string[] | readonly number[]): Sql {
    return values.length === 0 ? raw('1 = 0') : sql`${raw(column)} IN (${join(values)})`;
  }

  limit(count: number): Sql {
    return sql`LIMIT ${count}`;
  }

  async insert<Item>(session: Session, rows: Insert<Item>, conflict?: Conflict): Promise<void> {
    for (const chunk of chunks(this.cells(rows), ROWS_PER_STATEMENT)) {
      const values = join(chunk.map((cells) => sql`(${join(cells)})`));
      await session.run(
        sql`INSERT INTO ${rows.table} (${columnNames(rows)}) VALUES ${values} ${this.onConflict(conflict)}`,
      );
    }
  }

  insertLinked<Parent, Child, Row>(session: Session, insert: LinkedInsert<Parent, Child>): Promise<Row[]> {
    const { parents, children, unique, link, returning } = insert;
    return session.atomically(async () => {
      await this.insert(session, parents, { key: unique });
      // The link ids are new, so a row that holds one is ours.
      const stored: (Row & { link: string })[] = [];
      for (const chunk of chunks(parents.items, ROWS_PER_STATEMENT)) {
        const holds = (column: string): Sql =>
          this.isIn(`t.${column}`, distinct(chunk.map(parents.columns[column]![1])) as string[]);
        stored.push(
          ...(await session.rows<Row & { link: string }>(sql`
            SELECT ${returning}, t.${raw(link[0])} AS link FROM ${parents.table} t
            WHERE ${holds(link[0])} AND (${holds(unique)} OR t.${raw(unique)} IS NULL)`)),
        );
      }
      const links = new Set<unknown>(stored.map((row) => row.link));
      const linkOf = children.columns[link[1]]![1];
      await this.insert(session, { ...children, items: children.items.filter((child) => links.has(linkOf(child))) });
      return stored;
    });
  }

  updateEach<Item>(session: Session, update: UpdateEach<Item>): Promise<(string | number)[]> {
    const { table, key, where, items, columns } = update;
    const given = this.literalTable(Object.keys(columns), this.cells(update));
    const among = (keys: readonly unknown[]): Sql =>
      sql`t.${raw(key)} = v.${raw(key)} AND ${this.isIn(`t.${key}`, keys as string[])}`;
    return session.atomically(async () => {
      const matching = sql`${among(items.map(columns[key]![1]))} AND (${where})`;
      const keys = await this.keys(
        session,
        key,
        sql`SELECT t.${raw(key)} FROM ${table} t, ${given} v WHERE ${matching} ${this.forUpdate()}`,
      );
      if (keys.length > 0) await session.run(this.updateJoined(update, given, matching));
      return keys;
    });
  }

  updateSome<Row>(session: Session, update: UpdateSome): Promise<Row[]> {
    const { table, key, set, returning } = update;
    return session.atomically(async () => {
      const keys = await this.keys(session, key, this.pick(update));
      if (keys.length === 0) return [];
      const picked = this.isIn(`t.${key}`, keys as string[]);
      await session.run(sql`UPDATE ${table} AS t SET ${assign(set)} WHERE ${picked}`);
      return session.rows<Row>(sql`SELECT ${returning} FROM ${table} t WHERE ${picked}`);
    });
  }

  forEachKey(limits: ReadonlyMap<string, number>, query: (key: Sql, limit: Sql) => Sql): Sql {
    return join(
      [...limits].map(([key, most]) => sql`SELECT * FROM (${query(sql`${key}`, this.limit(most))}) found`),
      ' UNION ALL ',
    );
  }

  earliestPer(table: Sql, name: string, of = 'due_at'): Sql {
    const [column, value] = [raw(name), raw(of)];
    return sql`(SELECT ${column}, MIN(${value}) AS ${value} FROM ${table} WHERE ${value} IS NOT NULL GROUP BY ${column})`;
  }

  private cells<Item>({ items, columns }: Rows<Item>): SqlValue[][] {
    const readers = Object.values(columns);
    return items.map((item) =>
      readers.map(([kind, read]) => {
        const cell = read(item);
        return kind === 'time' && cell !== null ? this.fromNow(cell as number) : cell;
      }),
    );
  }
}
