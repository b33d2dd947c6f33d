import { newId } from './common/keys.js';
import { Poller } from './common/poller.js';
import { performance, sleep } from './common/timers.js';
import { settlesWithin } from './common/waiting.js';
import type { Database } from './database/database.js';
import { BULK_BATCH } from './database/listing.js';
import { pruneOrderKeys } from './database/ordering.js';
import { sql } from './database/sql.js';
import { pruneEvents } from './handling/event-erasure.js';
import type { InboxWorker } from './handling/inbox-worker.js';
import type { Revival } from './handling/revival.js';
import type { WebhookMonitor } from './monitoring/webhook-monitor.js';
import type { Settings } from './options/settings.js';
import type { Sender } from './sending/sender.js';

const EVERY_MS = 5_000;
const PRUNE_EVERY_MS = 60_000;
const DUTY_MS = 10_000;
const STOP_TIMEOUT_MS = 500;

/** The slow background jobs: saving chart counts, reviving ignored events, and retention. */
export class Housekeeping {
  private readonly holder = newId('ls');
  private readonly saving = this.poller('Could not save webhook activity', () => this.save());
  private readonly reviving = this.poller('Could not look for ignored webhook events', () => this.revive());
  private readonly pruning = this.poller('Could not prune webhook history', () => this.prune());
  private readonly pruneEveryMs: number;

  constructor(
    private readonly db: Database,
    private readonly settings: Settings,
    private readonly monitor: WebhookMonitor,
    private readonly revival: Revival,
    private readonly worker: InboxWorker,
    private readonly sender: Sender | undefined,
  ) {
    const retentions = [...settings.sources.values(), settings.outbound].map((each) => each?.retentionMs ?? Infinity);
    this.pruneEveryMs = Math.max(100, Math.min(PRUNE_EVERY_MS, ...retentions));
  }

  start(): void {
    this.saving.start(EVERY_MS);
    if (!this.settings.worker) return;
    this.reviving.start();
    this.pruning.start(Math.min(1_000, this.pruneEveryMs));
  }

  async stop(): Promise<void> {
    await settlesWithin(Promise.all([this.saving.stop(), this.reviving.stop(), this.pruning.stop()]), STOP_TIMEOUT_MS);
  }

  /** Saves what was counted while the app shut down. */
  async close(): Promise<void> {
    await settlesWithin(this.save(), STOP_TIMEOUT_MS);
  }

  private poller(trouble: string, task: () => Promise<number>): Poller {
    return new Poller(task, (error) => this.monitor.log.trouble(trouble, error, 'warn'));
  }

  private async save(): Promise<number> {
    await this.monitor.activity.save();
    return EVERY_MS;
  }

  private async revive(): Promise<number> {
    if ((await this.revival.run()) > 0) this.worker.wake();
    return EVERY_MS;
  }

  private async prune(): Promise<number> {
    const { db, holder } = this;
    if (!(await db.holdDuty('pruning', holder, DUTY_MS))) return this.pruneEveryMs;
    await this.monitor.activity.sampleBacklog();
    const [longest] = await db.rows<{ retention_ms: number | null }>(
      sql`SELECT MAX(retention_ms) AS retention_ms FROM ${db.tables.sources}`,
    );
    // A key holds its newest version, which must outlast the dedupe keys of its source.
    const keysKeptMs = Math.max(longest?.retention_ms ?? 0, 86_400_000);
    do {
      const began = performance.now();
      const removed =
        (await pruneEvents(db)) +
        ((await this.sender?.prune()) ?? 0) +
        (await db.retrying((session) => pruneOrderKeys(session, keysKeptMs, BULK_BATCH)));
      if (removed === 0) break;
      // Resting leaves most of one connection to live traffic.
      await sleep(Math.min(250, (performance.now() - began) / 2));
    } while (!this.pruning.stopped && (await db.holdDuty('pruning', holder, DUTY_MS)));
    await db.holdDuty('pruning', holder, 0);
    return this.pruneEveryMs;
  }
}
