import { distinct } from '../../common/collections.js';
import { toJsonLine } from '../../common/json-lines.js';
import { dropUnusedParts } from '../../database/body-parts.js';
import type { Database } from '../../database/database.js';
import { erase } from '../../database/erasure.js';
import { BULK_BATCH } from '../../database/listing.js';
import { changingTurns, closeRows, requeue } from '../../database/ordering.js';
import type { Session } from '../../database/session.js';
import { appended, raw, sql, startsWith, type Sql } from '../../database/sql.js';
import { ONE_OFF_PREFIX, type DueDelivery } from '../lanes/lane-store.js';
import type { DeliveryErrorCode } from '../transport/contract.js';

/** One line of a delivery's `history`. */
export interface AttemptRecord {
  readonly at: number;
  readonly durationMs: number;
  readonly statusCode?: number;
  readonly excerpt?: string;
  /** `internal` is only in attempts that format 1 stored. */
  readonly errorCode?: DeliveryErrorCode | 'internal';
  readonly error?: string;
}

export interface DeliveryResult {
  readonly delivery: DueDelivery;
  /** Of the lane, when the attempt began. */
  readonly lease: string;
  /** Absent when a fault of our own kept the request from being made. That costs no attempt. */
  readonly attempt?: AttemptRecord;
  readonly status: 'succeeded' | 'failed' | 'pending' | 'held';
  /** For `pending`: when to try next. */
  readonly waitMs?: number;
}

const closes = ({ status }: DeliveryResult): boolean => status === 'succeeded' || status === 'failed';

/** Stores attempts, and gives the deliveries whose lane was still held. */
export async function recordResults(db: Database, results: readonly DeliveryResult[]): Promise<Set<unknown>> {
  const { dialect, tables } = db;
  const recorded = await db.retrying((session) =>
    changingTurns(
      session,
      tables.deliveries,
      results.filter(closes).map((result) => result.delivery),
      () =>
        dialect.updateEach<DeliveryResult>(session, {
          table: tables.deliveries,
          key: 'seq',
          items: results,
          columns: {
            seq: ['integer', ({ delivery }) => delivery.seq],
            lease: ['text', ({ lease }) => lease],
            status: ['text', ({ status }) => status],
            due_at: ['time', (result) => (closes(result) ? null : (result.waitMs ?? 0))],
            finished_at: ['time', (result) => (closes(result) ? 0 : null)],
            history: ['text', ({ attempt }) => (attempt ? toJsonLine(attempt) : '')],
            spent: ['integer', ({ attempt }) => (attempt ? 1 : 0)],
            was: ['integer', ({ delivery }) => delivery.attempt_count],
          },
          // The count makes it safe to repeat a statement whose commit went unconfirmed.
          where: sql`t.purged = 0 AND t.attempt_count = v.was AND v.lease = (SELECT l.lease FROM ${tables.lanes} l WHERE l.id = t.lane)`,
          // A delivery that was cancelled or held during its attempt stays so, unless the attempt ended it.
          set: {
            status: raw(
              "CASE WHEN v.status <> 'succeeded' AND (t.status = 'cancelled' OR (t.status = 'held' AND t.due_at IS NULL AND v.finished_at IS NULL)) THEN t.status ELSE v.status END",
            ),
            due_at: raw('CASE WHEN t.due_at IS NOT NULL THEN v.due_at END'),
            finished_at: raw('COALESCE(v.finished_at, t.finished_at)'),
            turn: raw('CASE WHEN v.finished_at IS NULL THEN t.turn END'),
            attempt_count: raw('t.attempt_count + v.spent'),
            try_count: raw('t.try_count + v.spent'),
            history: appended('t.history', raw('v.history')),
          },
        }),
    ),
  );
  return new Set(recorded);
}

/** Cancels those that are still open, and gives their number. */
export function cancelDeliveries(session: Session, which: Sql): Promise<number> {
  return closeRows(session, session.dialect.tables.deliveries, sql`${which} AND finished_at IS NULL`, 'cancelled');
}

/** Queues closed deliveries again, or brings the retries of pending ones forward. Gives the lane of each. */
export async function replayDeliveries(db: Database, seqs: readonly number[], status: string): Promise<string[]> {
  const { dialect, tables } = db;
  const isPending = status === 'pending';
  const hasTarget = sql`(${startsWith('t.lane', ONE_OFF_PREFIX)} OR (SELECT e.id FROM ${tables.endpoints} e WHERE e.id = t.lane) IS NOT NULL)`;
  const rows = await db.retrying((session) =>
    dialect.updateSome<{ lane: string }>(session, {
      table: tables.deliveries,
      key: 'seq',
      where: sql`${dialect.isIn('seq', seqs)} AND (status = ${status} AND purged = 0 AND ${raw(isPending ? 'due_at' : 'finished_at')} IS NOT NULL AND ${hasTarget}) IS TRUE`,
      limit: seqs.length,
      set: isPending ? { due_at: dialect.now } : requeue(dialect.now),
      returning: raw('t.lane'),
    }),
  );
  return rows.map((row) => row.lane);
}

/** Erases the messages of these deliveries, and the replies to every delivery of those messages. Gives that number. */
export async function purgeDeliveries(db: Database, seqs: readonly number[]): Promise<number> {
  const { dialect, tables } = db;
  const owners = await db.rows<{ message_id: string }>(
    sql`SELECT message_id FROM ${tables.deliveries} WHERE ${dialect.isIn('seq', seqs)}`,
  );
  const messages = distinct(owners.map((row) => row.message_id));
  let total = 0;
  for (let count; (count = await db.transaction((session) => eraseReplies(session, messages))) > 0;) total += count;
  // Last, so that no open delivery is ever without its body.
  await db.transaction(async (session) => {
    await session.run(
      sql`UPDATE ${tables.messages} SET body = NULL, sealed = NULL WHERE ${dialect.isIn('id', messages)} AND body IS NOT NULL`,
    );
    await dropUnusedParts(session, messages);
  });
  return total;
}

async function eraseReplies(session: Session, messages: readonly string[]): Promise<number> {
  const { dialect } = session;
  const table = dialect.tables.deliveries;
  const batch = await session.rows<{ seq: number }>(
    sql`SELECT seq FROM ${table} WHERE ${dialect.isIn('message_id', messages)} AND purged = 0 LIMIT ${BULK_BATCH}`,
  );
  if (batch.length === 0) return 0;
  const which = dialect.isIn(
    'seq',
    batch.map((row) => row.seq),
  );
  await cancelDeliveries(session, which);
  await erase(session, table, which, (attempt: AttemptRecord) => ({ ...attempt, excerpt: undefined }));
  return batch.length;
}

/** Removes one batch of each status that is past its retention, with the messages that go with them. Gives the number. */
export async function pruneDeliveries(db: Database, retentionMs: number): Promise<number> {
  const { dialect, tables } = db;
  let removed = 0;
  for (const [status, factor] of [
    ['succeeded', 1],
    ['cancelled', 1],
    ['failed', 2],
    ['held', 2],
  ] as const) {
    removed += await db.transaction(async (session) => {
      const rows = await session.rows<{ seq: number; message_id: string; order_key: string | null }>(sql`
        SELECT seq, message_id, order_key FROM ${tables.deliveries} WHERE status = ${status} AND created_at < ${dialect.fromNow(-retentionMs * factor)}
        ORDER BY created_at ${dialect.limit(BULK_BATCH)} ${dialect.forUpdate(true)}`);
      if (rows.length === 0) return 0;
      await changingTurns(session, tables.deliveries, status === 'held' ? rows : [], () =>
        session.run(
          sql`DELETE FROM ${tables.deliveries} WHERE ${dialect.isIn(
            'seq',
            rows.map((row) => row.seq),
          )}`,
        ),
      );
      const messages = distinct(rows.map((row) => row.message_id));
      const unused = sql`(SELECT d.seq FROM ${tables.deliveries} d WHERE d.message_id = t.id LIMIT 1) IS NULL`;
      await dialect.deleteSome(
        session,
        tables.messages,
        'id',
        sql`${dialect.isIn('id', messages)} AND ${unused}`,
        BULK_BATCH,
      );
      await dropUnusedParts(session, messages);
      return rows.length;
    });
  }
  const orphanLane = sql`lease_ends_at < ${dialect.fromNow(-86_400_000)} AND resume_at < ${dialect.now} AND NOT EXISTS (SELECT 1 FROM ${tables.endpoints} e WHERE e.id = t.id)`;
  removed += await db.retrying((session) => dialect.deleteSome(session, tables.lanes, 'id', orphanLane, BULK_BATCH));
  return (
    removed +
    (await db.retrying((session) =>
      dialect.deleteSome(session, tables.messages, 'id', sql`expires_at < ${dialect.now}`, BULK_BATCH),
    ))
  );
}
