import { chunks } from '../../common/collections.js';
import { sleep } from '../../common/timers.js';
import type { Database } from '../../database/database.js';
import { LEASE_MS } from '../../database/lease.js';
import type { Session } from '../../database/session.js';
import { raw, sql, type Sql } from '../../database/sql.js';

/** A lane is an endpoint's id, or this and a hash of tenant and origin. */
export const ONE_OFF_PREFIX = 'to_';
/** A holder waits out a shorter pause. For a longer one it gives the lane up, and a sweep takes it again in time. */
export const SHORT_PAUSE_MS = 1_200;
/**
 * For this long, a holder may start deliveries that it has read without reading them again. It must outlast a busy
 * cycle, or a lane sends only one round of requests in each.
 */
export const READ_AHEAD_MS = 400;
export const LANES_PER_STATEMENT = 256;
const SWEEP_SAMPLE = 1_000;

export function endpointIdOf(lane: string): string | undefined {
  return lane.startsWith(ONE_OFF_PREFIX) ? undefined : lane;
}

export interface LaneRow {
  id: string;
  pause_ms: number;
  slowed: number;
  failure_count: number;
  failing_ms: number | null;
  /** Goes up when a call changes the pause or the failures, so that the holder does not write its own over them. */
  reset_count: number;
}

export interface LaneState {
  readonly id: string;
  readonly lease: string;
  readonly pauseMs: number;
  readonly slowed: boolean;
  readonly failureCount: number;
  readonly failingMs: number | null;
  readonly resetCount: number;
}

export interface DueDelivery {
  seq: number;
  lane: string;
  message_id: string;
  byte_count: number;
  type: string;
  tenant: string | null;
  order_key: string | null;
  turn: number | null;
  attempt_count: number;
  try_count: number;
  created_at: number;
}

export function createLanes(session: Session, ids: readonly string[]): Promise<void> {
  const { dialect } = session;
  return dialect.insert<string>(
    session,
    { table: dialect.tables.lanes, items: ids, columns: { id: ['text', (id) => id] } },
    { key: 'id' },
  );
}

/** The columns of a `LaneRow`, from the lanes table as `t`. */
export function laneColumns({ dialect }: Database): Sql {
  return sql`t.id, t.slowed, t.failure_count, t.reset_count, t.resume_at - ${dialect.now} AS pause_ms, ${dialect.now} - t.first_failure_at AS failing_ms`;
}

function isFree({ dialect }: Database): Sql {
  return sql`lease_ends_at <= ${dialect.now} AND resume_at <= ${dialect.fromNow(SHORT_PAUSE_MS)}`;
}

/** Takes the leases of those lanes that are free. The holder is the only one that sends for a lane. */
export function acquireLanes(db: Database, ids: readonly string[], lease: string): Promise<LaneRow[]> {
  const { dialect, tables } = db;
  return db.retrying(async (session) => {
    // Made here and not by `emit`, whose transaction would keep the new row locked.
    await createLanes(session, ids.filter((id) => !endpointIdOf(id)).sort());
    return dialect.updateSome<LaneRow>(session, {
      table: tables.lanes,
      key: 'id',
      where: sql`${dialect.isIn('id', ids)} AND ${isFree(db)}`,
      limit: ids.length,
      skipLocked: true,
      set: { lease: sql`${lease}`, lease_ends_at: dialect.fromNow(LEASE_MS) },
      returning: laneColumns(db),
    });
  });
}

/** Stores the lanes' pace and health, and renews or frees their leases. Gives the lanes that were still held. */
export async function saveLanes(
  db: Database,
  lanes: readonly LaneState[],
  then: 'renew' | 'release',
): Promise<Set<string>> {
  const { dialect, tables } = db;
  const held = new Set<string>();
  for (const batch of chunks(lanes, LANES_PER_STATEMENT)) {
    const ids = await db.retrying((session) =>
      dialect.updateEach<LaneState>(session, {
        table: tables.lanes,
        key: 'id',
        items: batch,
        columns: {
          id: ['text', (lane) => lane.id],
          lease: ['text', (lane) => lane.lease],
          resume_at: ['time', (lane) => Math.ceil(lane.pauseMs)],
          slowed: ['integer', (lane) => Number(lane.slowed)],
          failure_count: ['integer', (lane) => lane.failureCount],
          reset_count: ['integer', (lane) => lane.resetCount],
          first_failure_at: ['time', (lane) => (lane.failingMs === null ? null : -Math.round(lane.failingMs))],
        },
        where: raw('t.lease = v.lease'),
        set: {
          lease: raw(then === 'renew' ? 'v.lease' : 'NULL'),
          lease_ends_at: dialect.fromNow(then === 'renew' ? LEASE_MS : -LEASE_MS),
          resume_at: unlessReset('resume_at'),
          slowed: unlessReset('slowed'),
          failure_count: unlessReset('failure_count'),
          first_failure_at: unlessReset('first_failure_at'),
        },
      }),
    );
    for (const id of ids) held.add(id as string);
  }
  return held;
}

function unlessReset(column: string): Sql {
  return raw(`CASE WHEN t.reset_count = v.reset_count THEN v.${column} ELSE t.${column} END`);
}

/** The first due deliveries of each lane. They are only read: the lane's lease is their claim. */
export function readDue(db: Database, limits: ReadonlyMap<string, number>): Promise<DueDelivery[]> {
  const { dialect, tables } = db;
  return db.rows(
    dialect.forEachKey(
      limits,
      (lane, limit) => sql`
        SELECT seq, lane, message_id, byte_count, type, tenant, order_key, turn, attempt_count, try_count, created_at FROM ${tables.deliveries}
        WHERE ${dialect.holdsKey('lane', lane)} AND due_at <= ${dialect.now} ORDER BY lane, due_at, seq ${limit}`,
    ),
  );
}

/** For each lane that has an open delivery: in how many milliseconds the first is due. */
export function readNextDue(db: Database, ids: readonly string[]): Promise<{ lane: string; wait_ms: number }[]> {
  const { dialect, tables } = db;
  return db.rows(
    dialect.forEachKey(
      new Map(ids.map((id) => [id, 1])),
      (lane, limit) =>
        sql`
        SELECT lane, due_at - ${dialect.now} AS wait_ms FROM ${tables.deliveries}
        WHERE ${dialect.holdsKey('lane', lane)} AND due_at IS NOT NULL ORDER BY lane, due_at, seq ${limit}`,
    ),
  );
}

/** Every free lane that has a due delivery. The cost follows the number of lanes, not the backlog. */
export async function sweepLanes(db: Database): Promise<string[]> {
  const { dialect, tables } = db;
  const read = (due: Sql): Promise<{ lane: string; total: number; free_count: number | null }[]> =>
    db.rows(sql`
      SELECT due.lane, due.total, (SELECT CASE WHEN ${isFree(db)} THEN 1 ELSE 0 END FROM ${tables.lanes} l WHERE l.id = due.lane) AS free_count
      FROM (${due}) due`);

  let lanes = await read(sql`
    SELECT lane, COUNT(*) AS total
    FROM (SELECT lane FROM ${tables.deliveries} WHERE due_at <= ${dialect.now} ORDER BY due_at ${dialect.limit(SWEEP_SAMPLE)}) oldest GROUP BY lane`);
  if (lanes.reduce((sum, { total }) => sum + total, 0) === SWEEP_SAMPLE) {
    lanes = await read(
      sql`SELECT lane, 0 AS total FROM ${dialect.earliestPer(tables.deliveries, 'lane')} earliest WHERE due_at <= ${dialect.now}`,
    );
  }
  const missing = lanes.filter((row) => row.free_count === null).map((row) => row.lane);
  if (missing.length > 0) await db.retrying((session) => createLanes(session, missing.sort()));
  return lanes.filter((row) => row.free_count !== 0).map((row) => row.lane);
}

/** Ends the pause of lanes whose endpoints were failing, because someone asked for an attempt. */
export async function resumeLanes(db: Database, ids: readonly string[]): Promise<void> {
  await db.run(
    sql`UPDATE ${db.tables.lanes} SET resume_at = 0, reset_count = reset_count + 1 WHERE ${db.dialect.isIn('id', ids)} AND failure_count > 0`,
  );
}

/** Call after a change: once this resolves, no holder starts an attempt from what it read before. Never rejects. */
export async function outlastReadAhead(db: Database, ids: readonly string[]): Promise<void> {
  const isHeld = sql`SELECT id FROM ${db.tables.lanes} WHERE ${db.dialect.isIn('id', ids)} AND lease IS NOT NULL`;
  const mayBeHeld =
    ids.length > LANES_PER_STATEMENT ||
    (await db.rows(isHeld).then(
      (rows) => rows.length > 0,
      () => true,
    ));
  if (mayBeHeld) await sleep(READ_AHEAD_MS);
}
