import type { Database } from '../database/database.js';
import { sql } from '../database/sql.js';
import { readBacklog } from './stats.js';

const MINUTE_MS = 60_000;
const KEPT_MS = 31 * 24 * 60 * MINUTE_MS;
const BACKLOG_METRICS = { events: 'event.backlog-age', deliveries: 'delivery.backlog-age' } as const;

export interface ActivityBucket {
  /** When the bucket begins. */
  at: Date;
  /** Counts by monitor event name, and the highest `event.backlog-age` and `delivery.backlog-age` in milliseconds. */
  totals: Record<string, number>;
}

/** Counts per minute, for charts. They are saved every few seconds, so a crash loses a few; events themselves are exact. */
export class Activity {
  private counts = new Map<string, number>();

  constructor(private readonly db: Database) {}

  count(metric: string, times = 1): void {
    this.counts.set(metric, (this.counts.get(metric) ?? 0) + times);
  }

  async save(): Promise<void> {
    const { counts } = this;
    this.counts = new Map();
    try {
      await this.write([...counts], 'add');
    } catch (error) {
      // The refusals during an outage are what its chart should show.
      for (const [metric, times] of counts) this.count(metric, times);
      throw error;
    }
  }

  async sampleBacklog(): Promise<void> {
    const backlog = await readBacklog(this.db);
    const samples = (['events', 'deliveries'] as const).map((side): [string, number] => [
      BACKLOG_METRICS[side],
      backlog[side].oldestDueMs,
    ]);
    await this.write(
      samples.filter(([, ageMs]) => ageMs > 0),
      'replace',
    );
    await this.db.run(
      sql`DELETE FROM ${this.db.tables.activity} WHERE minute_at < ${this.db.dialect.fromNow(-KEPT_MS)}`,
    );
  }

  /** The last `count` buckets of `bucketMs` each, oldest first, empty ones included. */
  async read(bucketMs: number, count: number): Promise<ActivityBucket[]> {
    await this.save();
    const first = (Math.floor(Date.now() / bucketMs) - count + 1) * bucketMs;
    const rows = await this.db.rows<{ bucket_at: number; metric: string; total: number; peak_ms: number }>(sql`
      SELECT minute_at - minute_at % ${bucketMs} AS bucket_at, metric, SUM(total) AS total, MAX(total) AS peak_ms
      FROM ${this.db.tables.activity} WHERE minute_at >= ${first} GROUP BY bucket_at, metric`);
    const buckets = Array.from({ length: count }, (_, index): ActivityBucket => ({
      at: new Date(first + index * bucketMs),
      totals: {},
    }));
    for (const { bucket_at: at, metric, total, peak_ms: peak } of rows) {
      const bucket = buckets[(at - first) / bucketMs];
      if (bucket) bucket.totals[metric] = metric.endsWith('backlog-age') ? peak : total;
    }
    return buckets;
  }

  private async write(totals: [string, number][], mode: 'add' | 'replace'): Promise<void> {
    if (totals.length === 0) return;
    const { dialect, tables } = this.db;
    const minute = Math.floor(Date.now() / MINUTE_MS) * MINUTE_MS;
    const proposed = dialect.proposed('total');
    await this.db.retrying((session) =>
      dialect.insert(
        session,
        {
          table: tables.activity,
          items: totals.sort(),
          columns: {
            minute_at: ['integer', (): number => minute],
            metric: ['text', ([metric]): string => metric],
            total: ['integer', ([, total]): number => total],
          },
        },
        {
          key: 'minute_at, metric',
          set: { total: mode === 'add' ? sql`${dialect.existing('total')} + ${proposed}` : proposed },
        },
      ),
    );
  }
}
