import { LONG_SESSION_MS, type Database } from '../../database/database.js';
import { BULK_BATCH } from '../../database/listing.js';
import type { Session } from '../../database/session.js';
import { raw, sql } from '../../database/sql.js';
import { cancelDeliveries } from '../deliveries/delivery-writes.js';
import type { EndpointStatus } from './endpoint.js';

/**
 * Says whether the endpoint was active until now. Follow it with `shelveBatch`, or leave that to a worker.
 * A worker gives the `resetCount` it knows, so that an old answer cannot undo an `enable` or a new URL.
 */
export function markDisabled(db: Database, id: string, reason: string, resetCount?: number): Promise<boolean> {
  const { tables, dialect } = db;
  return db.transaction(async (session) => {
    await session.rows(sql`SELECT id FROM ${tables.endpoints} WHERE id = ${id} ${dialect.forUpdate()}`);
    const [lane] = await session.rows<{ reset_count: number }>(
      sql`SELECT reset_count FROM ${tables.lanes} WHERE id = ${id}`,
    );
    if (resetCount !== undefined && lane?.reset_count !== resetCount) return false;
    const changed = await session.run(sql`
      UPDATE ${tables.endpoints} SET status = 'disabled', disabled_at = ${dialect.now}, disabled_reason = ${reason}
      WHERE id = ${id} AND status <> 'disabled'`);
    await session.run(sql`UPDATE ${tables.subscriptions} SET disabled = 1 WHERE endpoint_id = ${id}`);
    return changed > 0;
  });
}

/** One transaction, so that a crash cannot leave an active endpoint with held deliveries. */
export function markActive(db: Database, id: string): Promise<void> {
  const { tables, dialect } = db;
  return db.transaction(async (session) => {
    await session.run(
      sql`UPDATE ${tables.endpoints} SET status = 'active', disabled_at = NULL, disabled_reason = NULL WHERE id = ${id}`,
    );
    await session.run(sql`UPDATE ${tables.subscriptions} SET disabled = 0 WHERE endpoint_id = ${id}`);
    await session.run(
      sql`UPDATE ${tables.deliveries} SET status = 'pending', due_at = ${dialect.now} WHERE lane = ${id} AND status = 'held'`,
    );
    await forgetFailures(session, id);
  }, LONG_SESSION_MS);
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
