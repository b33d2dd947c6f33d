import type { Database } from '../database/database.js';
import { BULK_BATCH, inBatches } from '../database/listing.js';
import { sql, type Sql } from '../database/sql.js';
import { requeueEvents } from './event-writes.js';
import type { HandlerRegistry } from './handler-registry.js';

/** Covers a rolling deploy, without running weeks of history when someone adds a handler. */
const RECENT_MS = 3_600_000;
/** An event can be committed a little after the time that it carries. */
const COMMIT_MARGIN_MS = 30_000;

/** Queues recent events that a worker of another version ignored and that this one has a handler for. */
export class Revival {
  /** For each source: events stored before this time can no longer become ignored. */
  private readonly settledUntil = new Map<string, number>();

  constructor(
    private readonly db: Database,
    private readonly registry: HandlerRegistry,
  ) {}

  /** Gives the number of events queued. */
  async run(): Promise<number> {
    const { db } = this;
    const { dialect, tables } = db;
    const names = [...this.registry.all().keys()];
    if (names.length === 0) return 0;
    const oldest = (status: string, since: Sql): Sql => sql`(
      SELECT created_at FROM ${tables.events} e WHERE e.source = s.name AND e.status = ${status} AND e.created_at >= ${since}
      ORDER BY created_at ${dialect.limit(1)})`;
    const recent = dialect.fromNow(-RECENT_MS);
    const sources = await db.rows<{
      name: string;
      now_at: number;
      pending_at: number | null;
      ignored_at: number | null;
    }>(sql`
      SELECT s.name, ${dialect.now} AS now_at, ${oldest('pending', recent)} AS pending_at, ${oldest('ignored', recent)} AS ignored_at
      FROM ${tables.sources} s WHERE ${dialect.isIn('s.name', names)}`);

    let total = 0;
    for (const { name, now_at: now, pending_at: pendingAt, ignored_at: ignoredAt } of sources) {
      const revived =
        ignoredAt === null ? 0 : await this.revive(name, Math.max(ignoredAt, this.settledUntil.get(name) ?? 0));
      // The old version may ignore a revived event again, so the same stretch is searched until it is clean.
      if (revived === 0) this.settledUntil.set(name, Math.min(pendingAt ?? now, now - COMMIT_MARGIN_MS));
      total += revived;
    }
    return total;
  }

  private async revive(source: string, since: number): Promise<number> {
    const { db } = this;
    const ignored = sql`source = ${source} AND status = 'ignored' AND created_at >= ${since} AND discarded = 0 AND purged = 0`;
    const types = await db.rows<{ type: string; type_key: string }>(
      sql`SELECT DISTINCT type_key, type FROM ${db.tables.events} WHERE ${ignored}`,
    );
    const handled = types
      .filter(({ type }) => this.registry.matching(source, type).length > 0)
      .map((row) => row.type_key);
    if (handled.length === 0) return 0;
    const selection = { table: db.tables.events, branches: [ignored], where: db.dialect.isIn('type_key', handled) };
    return inBatches(db, selection, (seqs) => requeueEvents(db, db.dialect.isIn('seq', seqs), ['ignored'], BULK_BATCH));
  }
}
