import { distinct } from '../common/collections.js';
import { dropUnusedParts } from '../database/body-parts.js';
import type { Database } from '../database/database.js';
import type { Assignments } from '../database/dialects/dialect.js';
import { erase } from '../database/erasure.js';
import { BULK_BATCH } from '../database/listing.js';
import { closeRows } from '../database/ordering.js';
import type { Session } from '../database/session.js';
import { raw, sql, type Sql } from '../database/sql.js';
import type { AttemptRecord } from './job.js';

/**
 * Closes events from outside, and gives their number. A handler that is running can no longer commit. If its event has
 * an ordering key, the row keeps its lease and its turn until the run ends, or the key's next event would run beside it.
 */
export function closeEvents(session: Session, which: Sql, status: string, also: Assignments = {}): Promise<number> {
  const keptWhileRunning = (column: string): Sql =>
    raw(`CASE WHEN lease IS NOT NULL AND order_key IS NOT NULL THEN ${column} END`);
  return closeRows(session, session.dialect.tables.events, which, status, {
    due_at: keptWhileRunning('due_at'),
    turn: keptWhileRunning('turn'),
    lease: keptWhileRunning('lease'),
    ...also,
  });
}

/** Erases what came from outside, and keeps the rows, whose keys still catch duplicates. */
export function purgeEvents(db: Database, seqs: readonly number[]): Promise<number> {
  const { dialect, tables } = db;
  const which = dialect.isIn('seq', seqs);
  return db.transaction(async (session) => {
    await closeEvents(session, sql`${which} AND (status = 'pending') IS TRUE`, 'failed');
    const rows = await session.rows<{ request_id: string }>(
      sql`SELECT request_id FROM ${tables.events} WHERE ${which} AND purged = 0`,
    );
    const requests = distinct(rows.map((row) => row.request_id));
    const stillUsed = sql`
      SELECT request_id FROM ${tables.events}
      WHERE batched = 1 AND ${dialect.isIn('request_id', requests)} AND purged = 0 AND NOT (${which})`;
    // The other events of a batch keep their own payloads, the route's parameters and the query, and lose the bytes they shared.
    await session.run(sql`
      UPDATE ${tables.requests} SET body = NULL, headers = '{}',
        params = CASE WHEN id IN (${stillUsed}) THEN params ELSE '{}' END,
        query = CASE WHEN id IN (${stillUsed}) THEN query ELSE '{}' END
      WHERE ${dialect.isIn('id', requests)}`);
    const purged = await erase(session, tables.events, which, withoutMessages, {
      payload: raw('NULL'),
      reply: raw('NULL'),
    });
    await dropUnusedParts(session, requests);
    return purged;
  });
}

/** A handler's error may quote the payload. */
function withoutMessages(attempt: AttemptRecord): AttemptRecord {
  return { ...attempt, errors: attempt.errors?.map(({ handler }) => ({ handler, message: 'Purged.' })) };
}

/** Removes one batch of events past their retention from each source, and gives their number. */
export async function pruneEvents(db: Database): Promise<number> {
  const { dialect, tables } = db;
  let removed = 0;
  for (const source of await db.rows<{ name: string; retention_ms: number }>(
    sql`SELECT name, retention_ms FROM ${tables.sources}`,
  )) {
    for (const status of ['processed', 'ignored']) {
      removed += await db.transaction(async (session) => {
        const rows = await session.rows<{ seq: number; request_id: string }>(sql`
          SELECT seq, request_id FROM ${tables.events}
          WHERE source = ${source.name} AND status = ${status} AND created_at < ${dialect.fromNow(-source.retention_ms)}
            AND lease IS NULL
          ORDER BY created_at ${dialect.limit(BULK_BATCH)} ${dialect.forUpdate(true)}`);
        if (rows.length === 0) return 0;
        await session.run(
          sql`DELETE FROM ${tables.events} WHERE ${dialect.isIn(
            'seq',
            rows.map((row) => row.seq),
          )}`,
        );
        const requests = distinct(rows.map((row) => row.request_id));
        const shared = await session.rows<{ request_id: string }>(
          sql`SELECT DISTINCT request_id FROM ${tables.events} WHERE batched = 1 AND ${dialect.isIn('request_id', requests)}`,
        );
        const kept = new Set(shared.map((row) => row.request_id));
        await session.run(
          sql`DELETE FROM ${tables.requests} WHERE ${dialect.isIn(
            'id',
            requests.filter((id) => !kept.has(id)),
          )}`,
        );
        await dropUnusedParts(session, requests);
        return rows.length;
      });
    }
  }
  return removed;
}
