import { toJsonLine } from '../common/json-lines.js';
import type { Dialect } from '../database/dialects/dialect.js';
import type { SnapshotRule } from '../database/dialects/snapshot-rule.js';
import { LEASE_MS } from '../database/lease.js';
import type { Session } from '../database/session.js';
import { appended, raw, sql } from '../database/sql.js';
import { heldBy } from './event-leases.js';
import { storedReply } from './inline-reply.js';
import type { Job, Settlement } from './job.js';

/** A handler's progress, and given `attempt`, that its event is processed. */
export type Mark = Omit<Settlement, 'status'>;

/** The error code of a `closingCall` whose lease is gone. */
export const LEASE_LOST = 'HL001';

/** Keeps renewals and other workers off the event's row until the transaction ends. Says whether the lease still holds. */
export async function lockInTransaction(session: Session, job: Job): Promise<boolean> {
  const { dialect } = session;
  const bounded = dialect.endsIfIdle(job.source.handlerTimeoutMs + LEASE_MS);
  const rows = await session.rows(
    sql`SELECT seq FROM ${dialect.tables.events} WHERE ${heldBy(job)} AND ${bounded} ${dialect.forUpdate()}`,
  );
  return rows.length > 0;
}

/** Written last in a handler's transaction. Says whether the lease still holds. */
export async function markInTransaction(
  session: Session,
  { job, done = [], reply, attempt }: Mark,
  { prefix = '' }: SnapshotRule,
): Promise<boolean> {
  const { tables, now } = session.dialect;
  const changes = attempt
    ? sql`status = 'processed', due_at = NULL, lease = NULL, finished_at = ${now}, crash_count = 0,
        attempt_count = attempt_count + 1, history = ${appended('history', toJsonLine(attempt))}`
    : sql`done = ${appended('done', done.map(toJsonLine).join(''))}, due_at = ${session.dialect.fromNow(LEASE_MS)}`;
  const replied = reply ? sql`, reply = ${storedReply(reply)}` : raw('');
  // Workers skip a locked row, so a process that froze before its commit would keep the event for good.
  const where = sql`${heldBy(job)} AND ${session.dialect.endsIfIdle(LEASE_MS)}`;
  return (await session.run(sql`${raw(prefix)}UPDATE ${tables.events} SET ${changes} ${replied} WHERE ${where}`)) > 0;
}

/** The usual mark as one PostgreSQL statement without parameters. A mark that holds the app's own text has none. */
export function closingCall(dialect: Dialect, { job, attempt, reply }: Mark): string | undefined {
  if (!attempt || attempt.errors || reply) return undefined;
  return `CALL ${dialect.qualify('hookline_close_event')}(${job.seq}, '${job.lease}', '${JSON.stringify(attempt)}')`;
}
