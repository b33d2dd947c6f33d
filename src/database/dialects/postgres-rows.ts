import { join, numeral, raw, sql, type Sql } from '../sql.js';
import type { Cell, Rows, ValueKind } from './dialect.js';
import { binaryArray } from './postgres-array.js';

const VALUE_TYPES: Record<ValueKind, string> = { text: 'text', bytes: 'bytea', integer: 'bigint', time: 'bigint' };

/** The rows as a query, with one parameter for each column. */
export function selectOf<Item>(rows: Rows<Item>, now: Sql): Sql {
  const arrays = new Map<string, Sql>();
  const values = Object.entries(rows.columns).map(([name, [kind, read]], index) => {
    const cells = rows.items.map(read);
    // Most columns are alike throughout a batch. The first gives the number of rows.
    const isAlike = (index > 0 || cells.length === 1) && cells.every((cell) => cell === cells[0]);
    if (!isAlike) arrays.set(name, arrayOf(kind, cells));
    const value = isAlike ? sql`${cells[0] ?? null}::${raw(VALUE_TYPES[kind])}` : raw(name);
    return sql`${kind === 'time' ? sql`${now} + ${value}` : value} AS ${raw(name)}`;
  });
  if (arrays.size === 0) return sql`SELECT ${join(values)}`;
  return sql`SELECT ${join(values)} FROM unnest(${join([...arrays.values()])}) AS given (${raw([...arrays.keys()].join())})`;
}

export function arrayOf(kind: ValueKind, cells: readonly Cell[]): Sql {
  if (kind === 'text') return sql`${binaryArray('text', cells as string[])}::text[]`;
  if (kind === 'bytes') return sql`${binaryArray('bytea', cells as Buffer[])}::bytea[]`;
  return sql`${`{${cells.map((cell) => (cell === null ? 'NULL' : numeral(cell as number))).join()}}`}::bigint[]`;
}
