import type { Database } from '../../database/database.js';
import { BULK_BATCH } from '../../database/listing.js';
import type { Session } from '../../database/session.js';
import { raw, sql } from '../../database/sql.js';
import { cancelDeliveries } from '../deliveries/delivery-writes.js';
import { readEndpoints, type EndpointRow } from './endpoint-row.js';
import type { Disabler, EndpointStatus } from './endpoint.js';
import { disablerMark, disablerOf } from './operator-lock.js';

/**
 * Disables a locked row. Follow it with `shelveBatch`, or leave that to a worker.
 * An operator takes over an endpoint that is disabled already, so that its tenant can no longer enable it.
 */
export async function markDisabled(session: Session, row: EndpointRow, reason: string, by: Disabler): Promise<void> {
  const { tables } = session.dialect;
  if (row.status === 'disabled' && (by !== 'operator' || disablerOf(row) === 'operator')) return;
  const at = row.disabled_at ?? row.now_at;
  await session.run(sql`
    UPDATE ${tables.endpoints}
    SET status = 'disabled', disabled_at = ${at}, disabled_reason = ${reason}, disabled_by = ${disablerMark(by, at)}
    WHERE id = ${row.id}`);
  await session.run(sql`UPDATE ${tables.subscriptions} SET disabled = 1 WHERE endpoint_id = ${row.id}`);
}

/**
 * Disables an endpoint for its answers, and says whether it was active until now.
 * The worker gives the `resetCount` it knows, so that an old answer cannot undo an `enable` or a new URL.
 */
export function markFailed(db: Database, id: string, reason: string, resetCount: number): Promise<boolean> {
  return db.transaction(async (session) => {
    const [row] = await readEndpoints(session, sql`id = ${id}`, true);
    const [lane] = await session.rows<{ reset_count: number }>(
      sql`SELECT reset_count FROM ${db.tables.lanes} WHERE id = ${id}`,
    );
    if (row?.status !== 'active' || lane?.reset_count !== resetCount) return false;
    await markDisabled(session, row, reason, 'system');
    return true;
  });
}

/** Call in one transaction, so that a crash cannot leave an active endpoint with held deliveries. */
export async function markActive(session: Session, id: string): Promise<void> {
  const { tables, now } = session.dialect;
  await session.run(
    sql`UPDATE ${tables.endpoints} SET status = 'active', disabled_at = NULL, disabled_reason = NULL, disabled_by = NULL WHERE id = ${id}`,
  );
  await session.run(sql`UPDATE ${tables.subscriptions} SET disabled = 0 WHERE endpoint_id = ${id}`);
  await session.run(
    sql`UPDATE ${tables.deliveries} SET status = 'pending', due_at = ${now} WHERE lane = ${id} AND status = 'held'`,
  );
  await forgetFailures(session, id);
}

export async function endPause(session: Session, id: string): Promise<void> {
  await session.run(
    sql`UPDATE ${session.dialect.tables.lanes} SET resume_at = 0, reset_count = reset_count + 1 WHERE id = ${id}`,
  );
}

export async function forgetFailures(session: Session, id: string): Promise<void> {
  await session.run(
    sql`UPDATE ${session.dialect.tables.lanes} SET resume_at = 0, failure_count = 0, first_failure_at = NULL, reset_count = reset_count + 1 WHERE id = ${id}`,
  );
}

/**
 * Holds one batch of a disabled endpoint's deliveries, or cancels one of a deleted endpoint's, and gives its size.
 * `emit` takes no lock, so a delivery is always stored due, and the worker that meets it calls this too.
 */
export function shelveBatch(db: Database, id: string): Promise<number> {
  const { tables, dialect } = db;
  return db.transaction(async (session) => {
    const [endpoint] = await session.rows<{ status: EndpointStatus }>(
      sql`SELECT status FROM ${tables.endpoints} WHERE id = ${id} ${dialect.forUpdate()}`,
    );
    if (endpoint?.status === 'active') return 0;
    const batches = endpoint
      ? [
          { where: raw("status = 'pending'"), order: 'created_at' },
          { where: raw('due_at IS NOT NULL'), order: 'due_at' },
        ]
      : ['pending', 'held'].map((status) => ({ where: sql`status = ${status}`, order: 'created_at' }));

    for (const { where, order } of batches) {
      const rows = await session.rows<{ seq: number }>(
        sql`SELECT seq FROM ${tables.deliveries} WHERE lane = ${id} AND ${where} ORDER BY ${raw(order)} ${dialect.limit(BULK_BATCH)}`,
      );
      if (rows.length === 0) continue;
      const which = dialect.isIn(
        'seq',
        rows.map((row) => row.seq),
      );
      if (endpoint)
        await session.run(
          sql`UPDATE ${tables.deliveries} SET status = 'held', due_at = NULL WHERE ${which} AND finished_at IS NULL`,
        );
      else await cancelDeliveries(session, which);
      return rows.length;
    }
    return 0;
  });
}
