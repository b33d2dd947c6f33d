import { distinct } from '../common/collections.js';
import { fromJsonLines, toJsonLine } from '../common/json-lines.js';
import { newId } from '../common/keys.js';
import { performance } from '../common/timers.js';
import type { Database } from '../database/database.js';
import { LEASE_MS } from '../database/lease.js';
import { changingTurns, lineUp, WAITING } from '../database/ordering.js';
import type { Session } from '../database/session.js';
import { appended, raw, sql, type Sql } from '../database/sql.js';
import type { Source } from '../options/settings.js';
import { contentColumns, readContents, type ContentRow } from './claimed-content.js';
import { storedReply } from './inline-reply.js';
import type { Job, Settlement } from './job.js';
import { isNewer } from './versions.js';

/** From this many crashes on, an event runs apart from other suspects, and only its own runs count against it. */
export const SUSPECT_AFTER_CRASHES = 2;

interface ClaimedRow extends ContentRow {
  status: string;
  event_id: string;
  type: string;
  tenant: string | null;
  created_at: number;
  order_key: string | null;
  turn: number | null;
  version: string | null;
  attempt_count: number;
  try_count: number;
  crash_count: number;
  done: string | null;
}

export interface Claim {
  readonly jobs: Job[];
  /** Whether another claim may find more at once. */
  readonly more: boolean;
}

/** Takes the leases of a source's due events, except those in `held`. */
export function claimDue(db: Database, source: Source, limit: number, held: readonly number[]): Promise<Claim> {
  const { dialect, tables } = db;
  return claim(db, source, limit, {
    where: sql`source = ${source.name} AND due_at <= ${dialect.now} AND NOT (${dialect.isIn('seq', held)})
      AND NOT EXISTS (SELECT 1 FROM ${tables.sources} s WHERE s.name = ${source.name} AND s.paused = 1)`,
    orderBy: raw('due_at, seq'),
  });
}

/** Takes the lease of one event, if it is due. */
export async function claimOne(db: Database, source: Source, seq: number): Promise<Job | undefined> {
  return (await claim(db, source, 1, { where: sql`seq = ${seq} AND due_at + 0 <= ${db.dialect.now}` })).jobs[0];
}

async function claim(
  db: Database,
  source: Source,
  limit: number,
  which: { where: Sql; orderBy?: Sql },
): Promise<Claim> {
  const { dialect, tables } = db;
  const lease = newId('ls');
  const safeUntil = performance.now() + LEASE_MS;
  const rows = await db.retrying((session) =>
    dialect.updateSome<ClaimedRow>(session, {
      ...which,
      table: tables.events,
      key: 'seq',
      limit,
      skipLocked: true,
      set: {
        // A due event that still has a lease was held by a process that died or froze.
        crash_count: sql`t.crash_count + CASE WHEN t.lease IS NOT NULL AND t.crash_count < ${SUSPECT_AFTER_CRASHES} THEN 1 ELSE 0 END`,
        lease: sql`CASE WHEN t.turn = ${WAITING} THEN NULL ELSE ${lease} END`,
        due_at: sql`CASE WHEN t.turn = ${WAITING} THEN t.due_at ELSE ${dialect.fromNow(LEASE_MS)} END`,
      },
      returning: sql`${contentColumns(db)}, t.status, t.event_id, t.type, t.tenant, t.created_at, t.order_key, t.turn, t.version,
        t.attempt_count, t.try_count, t.crash_count, t.done`,
    }),
  );

  const waiting = rows.filter((row) => row.turn === WAITING);
  if (waiting.length > 0) await db.retrying((session) => lineUp(session, tables.events, waiting));
  const leased = rows.filter((row) => row.turn !== WAITING).sort((a, b) => a.seq - b.seq);
  const [contents, newest] = await Promise.all([readContents(db, leased), readVersions(db, leased)]);

  const jobs = leased.map((row): Job => {
    const { content, largeBytes, trace } = contents.get(row.seq)!;
    return {
      seq: row.seq,
      lease,
      safeUntil,
      source,
      event: { source: source.name, id: row.event_id, type: row.type, tenant: row.tenant ?? undefined },
      content,
      largeBytes,
      receivedAt: row.created_at,
      trace,
      orderKey: row.order_key,
      version: row.version,
      stale: isNewer(newest.get(row.order_key) ?? null, row.version),
      attemptCount: row.attempt_count,
      tryCount: row.try_count,
      crashCount: row.crash_count,
      done: fromJsonLines(row.done),
      withdrawn: row.status !== 'pending',
    };
  });
  return { jobs, more: rows.length === limit || waiting.length > 0 };
}

/** After the claim, whose own snapshot can be older than the commit that passed the turn on. */
async function readVersions(db: Database, rows: readonly ClaimedRow[]): Promise<Map<string | null, string | null>> {
  const keys = distinct(rows.map((row) => (row.version === null ? null : row.order_key)));
  if (keys.length === 0) return new Map();
  const found = await db.rows<{ order_key: string; version: string | null }>(
    sql`SELECT order_key, version FROM ${db.tables.order_keys} WHERE ${db.dialect.isIn('order_key', keys)}`,
  );
  return new Map(found.map((row) => [row.order_key, row.version]));
}

/** For each of these sources that has open events and is not paused: in how many milliseconds the first is due. */
export function readDueTimes(
  db: Database,
  names: readonly string[],
): Promise<{ name: string; wait_ms: number | null }[]> {
  const { dialect, tables } = db;
  return db.rows(sql`
    SELECT s.name, (
      SELECT e.due_at FROM ${tables.events} e WHERE e.source = s.name AND e.due_at IS NOT NULL ORDER BY e.due_at ${dialect.limit(1)}
    ) - ${dialect.now} AS wait_ms
    FROM ${tables.sources} s WHERE s.paused = 0 AND ${dialect.isIn('s.name', names)}`);
}

/** Extends leases, and gives the status of each row that is still held. */
export async function renewLeases(db: Database, jobs: readonly Job[]): Promise<Map<number, string>> {
  const { dialect, tables } = db;
  const rows = await db.retrying((session) =>
    dialect.updateSome<{ seq: number; status: string }>(session, {
      table: tables.events,
      key: 'seq',
      where: leasedTo(db, jobs),
      limit: jobs.length,
      // A locked row is being marked by its handler's transaction.
      skipLocked: true,
      set: { due_at: dialect.fromNow(LEASE_MS) },
      returning: raw('t.seq, t.status'),
    }),
  );
  return new Map(rows.map((row) => [row.seq, row.status]));
}

/** Counts the run that is about to start as a crash, until it is settled. Says whether the lease still holds. */
export async function presumeCrash(db: Database, job: Job): Promise<boolean> {
  return (
    (await db.run(sql`UPDATE ${db.tables.events} SET crash_count = ${job.crashCount + 1} WHERE ${heldBy(job)}`)) > 0
  );
}

/** Stores how jobs ended and frees their leases. Says for each whether its lease still held. */
export async function settle(db: Database, settlements: readonly Settlement[]): Promise<boolean[]> {
  const stored = await storeResults(db, settlements);
  const withdrawn = settlements.map(({ job }) => job).filter((job, index) => !stored[index] && job.orderKey !== null);
  if (withdrawn.length > 0) await passTurnsOn(db, withdrawn);
  return stored;
}

/** An event that was discarded or purged while it ran has kept its key's turn until now. */
async function passTurnsOn(db: Database, jobs: readonly Job[]): Promise<void> {
  const { events } = db.tables;
  const keys = jobs.map((job) => ({ order_key: job.orderKey }));
  await db.retrying((session) =>
    changingTurns(session, events, keys, () =>
      session.run(
        sql`UPDATE ${events} SET lease = NULL, due_at = NULL, turn = NULL WHERE ${leasedTo(db, jobs)} AND status <> 'pending'`,
      ),
    ),
  );
}

function storeResults(db: Database, settlements: readonly Settlement[]): Promise<boolean[]> {
  const { dialect, tables } = db;
  const closing = settlements
    .filter(({ status }) => status !== 'pending')
    .map(({ job }) => ({ order_key: job.orderKey }));
  return db.session((session) =>
    changingTurns(session, tables.events, closing, async () => {
      const settled = new Set(
        await dialect.updateEach<Settlement>(session, {
          table: tables.events,
          key: 'seq',
          items: settlements,
          columns: {
            seq: ['integer', ({ job }) => job.seq],
            lease: ['text', ({ job }) => job.lease],
            status: ['text', ({ status }) => status],
            due_at: ['time', ({ status, waitMs = 0 }) => (status === 'pending' ? waitMs : null)],
            finished_at: ['time', ({ status }) => (status === 'pending' ? null : 0)],
            attempts: ['integer', ({ attempt }) => (attempt ? 1 : 0)],
            history: ['text', ({ attempt }) => (attempt ? toJsonLine(attempt) : '')],
            done: ['text', ({ status, done = [] }) => (status === 'processed' ? '' : done.map(toJsonLine).join(''))],
            reply: ['text', ({ reply }) => (reply ? storedReply(reply) : null)],
          },
          where: raw("t.lease = v.lease AND t.status = 'pending'"),
          set: {
            status: raw('v.status'),
            lease: raw('NULL'),
            due_at: raw('v.due_at'),
            finished_at: raw('v.finished_at'),
            turn: raw("CASE WHEN v.status = 'pending' THEN t.turn END"),
            attempt_count: raw('t.attempt_count + v.attempts'),
            try_count: raw('t.try_count + v.attempts'),
            // A run that was cut short leaves a suspect one, but was not the crash that it had been counted as.
            crash_count: sql`CASE WHEN v.attempts > 0 THEN 0 WHEN t.crash_count > ${SUSPECT_AFTER_CRASHES} THEN ${SUSPECT_AFTER_CRASHES} ELSE t.crash_count END`,
            history: appended('t.history', raw('v.history')),
            // Appended, because a transaction whose commit went unconfirmed may have added a name.
            done: appended('t.done', raw('v.done')),
            reply: raw('COALESCE(v.reply, t.reply)'),
          },
        }),
      );
      await raiseVersions(
        session,
        settlements.filter(({ job, status }) => status === 'processed' && settled.has(job.seq)),
      );
      return settlements.map(({ job }) => settled.has(job.seq));
    }),
  );
}

/** Only the holder of a key's turn gets here, so what it read when it claimed is still the newest version. */
async function raiseVersions(session: Session, processed: readonly Settlement[]): Promise<void> {
  const jobs = processed
    .map(({ job }) => job)
    .filter((job) => job.orderKey !== null && job.version !== null && !job.stale);
  if (jobs.length === 0) return;
  await session.dialect.updateEach<Job>(session, {
    table: session.dialect.tables.order_keys,
    key: 'order_key',
    items: jobs,
    columns: { order_key: ['text', (job) => job.orderKey], version: ['text', (job) => job.version] },
    where: raw('1 = 1'),
    set: { version: raw('v.version') },
  });
}

export function heldBy(job: Job): Sql {
  return sql`seq = ${job.seq} AND lease = ${job.lease} AND status = 'pending'`;
}

function leasedTo({ dialect }: Database, jobs: readonly Job[]): Sql {
  const seqs = jobs.map((job) => job.seq);
  return sql`${dialect.isIn('seq', seqs)} AND ${dialect.isIn('lease', distinct(jobs.map((job) => job.lease)))}`;
}
