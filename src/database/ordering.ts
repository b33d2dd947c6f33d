import { distinct } from '../common/collections.js';
import { assign, type Assignments } from './dialects/dialect.js';
import type { Session } from './session.js';
import { raw, sql, type Sql } from './sql.js';

/**
 * Order per key, for events and deliveries alike.
 *
 * A keyed row is stored due and `WAITING`, without any lock. The worker that first meets it parks it (no `due_at`),
 * so a long line costs nothing to poll. One row of a key `HAS_TURN`, and passes the turn to the oldest waiting row in
 * the transaction that closes it. Every change of turn happens under the lock of the key's row in `order_keys`.
 */
export const HAS_TURN = 0;
export const WAITING = 1;
/** The addition keeps the planner on the primary key, off the index of every waiting row. */
const IS_WAITING = sql`turn + 0 = ${WAITING}`;

/** The assignments that put a closed row back in line. */
export function requeue(now: Sql): Record<'status' | 'due_at' | 'finished_at' | 'try_count' | 'turn', Sql> {
  return {
    status: raw("'pending'"),
    due_at: now,
    finished_at: raw('NULL'),
    try_count: raw('0'),
    turn: sql`CASE WHEN t.order_key IS NULL THEN NULL ELSE ${WAITING} END`,
  };
}

/** Ends the life in the queue of a bounded set of rows, and passes their turns on. Gives their number. */
export async function closeRows(
  session: Session,
  table: Sql,
  which: Sql,
  status: string,
  also: Assignments = {},
): Promise<number> {
  const { dialect } = session;
  const rows = await session.rows<{ order_key: string | null }>(sql`SELECT order_key FROM ${table} WHERE ${which}`);
  if (rows.length === 0) return 0;
  const set = assign({
    status: sql`${status}`,
    due_at: raw('NULL'),
    finished_at: dialect.now,
    turn: raw('NULL'),
    ...also,
  });
  return changingTurns(session, table, rows, () => session.run(sql`UPDATE ${table} SET ${set} WHERE ${which}`));
}

/** Runs `change` under the keys' locks, then gives each key's turn to its oldest row if nobody has it. */
export function changingTurns<T>(
  session: Session,
  table: Sql,
  rows: readonly { order_key: string | null }[],
  change: () => Promise<T>,
): Promise<T> {
  // One lock order for everyone, so two transactions cannot deadlock.
  const keys = distinct(rows.map((row) => row.order_key)).sort();
  if (keys.length === 0) return change();
  const { dialect } = session;
  const { order_keys: orderKeys } = dialect.tables;

  return session.atomically(async () => {
    await dialect.insert(
      session,
      {
        table: orderKeys,
        items: keys,
        columns: { order_key: ['text', (key): string => key], used_at: ['time', (): number => 0] },
      },
      { key: 'order_key', set: { used_at: dialect.proposed('used_at') } },
    );
    const result = await change();
    const heads = await session.rows<{ seq: number | null }>(sql`
      SELECT (
        SELECT seq FROM ${table} t WHERE t.order_key = k.order_key AND t.turn IS NOT NULL ORDER BY t.turn, t.seq ${dialect.limit(1)}
      ) AS seq FROM ${orderKeys} k WHERE ${dialect.isIn('k.order_key', keys)}`);
    await session.run(sql`
      UPDATE ${table} SET turn = ${HAS_TURN}, due_at = COALESCE(due_at, ${dialect.now})
      WHERE ${dialect.isIn('seq', distinct(heads.map((head) => head.seq)))} AND ${IS_WAITING}`);
    return result;
  });
}

/** Parks waiting rows that a worker has met. Those whose turn it is come out due. */
export async function lineUp(
  session: Session,
  table: Sql,
  rows: readonly { seq: number; order_key: string | null }[],
): Promise<void> {
  const met = session.dialect.isIn(
    'seq',
    rows.map((row) => row.seq),
  );
  await changingTurns(session, table, rows, () =>
    session.run(sql`UPDATE ${table} SET due_at = NULL WHERE ${met} AND ${IS_WAITING}`),
  );
}

/** Removes one batch of keys that nothing has used for a while, and gives its size. A key that is needed again is remade. */
export function pruneOrderKeys(session: Session, unusedMs: number, limit: number): Promise<number> {
  const { dialect } = session;
  return dialect.deleteSome(
    session,
    dialect.tables.order_keys,
    'order_key',
    sql`used_at < ${dialect.fromNow(-unusedMs)}`,
    limit,
  );
}
