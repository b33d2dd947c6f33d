import type { Database } from '../database/database.js';
import { join, raw, sql, type Sql } from '../database/sql.js';

/** Counting stops here, so that `stats()` stays quick on any table. */
export const COUNT_LIMIT = 50_000;

export interface WebhookStats {
  events: { pending: number; processed: number; ignored: number; failed: number; oldestDueMs: number };
  deliveries: {
    pending: number;
    succeeded: number;
    failed: number;
    cancelled: number;
    held: number;
    oldestDueMs: number;
  };
  endpoints: { active: number; disabled: number };
  /** A count that equals this means "at least this many". */
  countLimit: number;
}

export async function readStats(db: Database): Promise<WebhookStats> {
  const { tables, dialect } = db;
  const sources = (await db.rows<{ name: string }>(sql`SELECT name FROM ${tables.sources}`)).map(
    (source) => source.name,
  );

  async function count<Status extends string>(
    table: Sql,
    statuses: readonly Status[],
    among = raw('1 = 1'),
  ): Promise<Record<Status, number>> {
    const counts = statuses.map(
      (status) => sql`(
        SELECT COUNT(*) FROM (SELECT 1 AS one FROM ${table} WHERE ${among} AND status = ${status} ${dialect.limit(COUNT_LIMIT)}) counted
      ) AS ${raw(status)}_count`,
    );
    const [row] = await db.rows<Record<string, number>>(sql`SELECT ${join(counts)}`);
    return Object.fromEntries(statuses.map((status) => [status, row![`${status}_count`]!])) as Record<Status, number>;
  }

  const [events, deliveries, endpoints, ages] = await Promise.all([
    count(tables.events, ['pending', 'processed', 'ignored', 'failed'], dialect.isIn('source', sources)),
    count(tables.deliveries, ['pending', 'succeeded', 'failed', 'cancelled', 'held']),
    count(tables.endpoints, ['active', 'disabled']),
    readBacklogAges(db),
  ]);
  return {
    events: { ...events, oldestDueMs: ages.events },
    deliveries: { ...deliveries, oldestDueMs: ages.deliveries },
    endpoints,
    countLimit: COUNT_LIMIT,
  };
}

/** How long the oldest work has been due, or 0. Retries that are not due yet do not count. */
export async function readBacklogAges(db: Database): Promise<{ events: number; deliveries: number }> {
  const { tables, dialect } = db;
  const [row] = await db.rows<{ events_ms: number | null; deliveries_ms: number | null }>(sql`
    SELECT
      ${dialect.now} - (SELECT MIN(due_at) FROM ${dialect.earliestPer(tables.events, 'source')} earliest) AS events_ms,
      ${dialect.now} - (SELECT due_at FROM ${tables.deliveries} WHERE due_at IS NOT NULL ORDER BY due_at ${dialect.limit(1)}) AS deliveries_ms`);
  return { events: Math.max(0, row?.events_ms ?? 0), deliveries: Math.max(0, row?.deliveries_ms ?? 0) };
}
