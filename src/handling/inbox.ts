import { chunks } from '../common/collections.js';
import { fromJsonLines } from '../common/json-lines.js';
import { newId } from '../common/keys.js';
import { performance, sleep } from '../common/timers.js';
import type { Database } from '../database/database.js';
import { GroupCommit } from '../database/group-commit.js';
import { LEASE_MS } from '../database/lease.js';
import { BULK_BATCH } from '../database/listing.js';
import { sql } from '../database/sql.js';
import { WebhookStorageError } from '../database/storage-error.js';
import type { WebhookMonitor } from '../monitoring/webhook-monitor.js';
import type { WebhookReply } from '../schemes/contract.js';
import { SMALL_BODY_BYTES } from './claimed-content.js';
import { claimOne } from './event-leases.js';
import {
  insertEvents,
  requeueEvents,
  type Arrival,
  type InsertedRow,
  type Insertion,
  type NewEvent,
} from './event-writes.js';
import type { HandlerRegistry } from './handler-registry.js';
import type { InboxWorker } from './inbox-worker.js';
import { readReply } from './inline-reply.js';
import type { JobRunner } from './job-runner.js';
import type { Job } from './job.js';
import type { StoredContent } from './stored-content.js';

/** With the watcher's interval, this keeps a 503 within five seconds. */
const STORE_DEADLINE_MS = 4_000;
const MOST_WAITING = 10_000;
const REPLY_WAIT_MS = 15_000;
const REPLY_POLL_MS = 25;

/** An inline handler's reply; `undefined` for the scheme's usual answer; or why there is neither. */
export type InlineResult = WebhookReply | undefined | 'failed' | 'unfinished';

/** Takes verified events in: stores them once, and hands them to this instance's worker or to an inline handler. */
export class Inbox {
  private readonly commits: GroupCommit<Arrival, Promise<InlineResult> | undefined>;

  constructor(
    private readonly db: Database,
    private readonly registry: HandlerRegistry,
    private readonly runner: JobRunner,
    private readonly worker: InboxWorker,
    private readonly monitor: WebhookMonitor,
  ) {
    this.commits = new GroupCommit({
      write: (arrivals) => this.store(arrivals),
      weigh: storedBytesOf,
      deadlineMs: STORE_DEADLINE_MS,
    });
  }

  hasInlineHandler(source: string, type: string): boolean {
    return this.registry.matching(source, type).some((handler) => handler.inline);
  }

  /** Resolves once the events are committed, and any inline handler has run. */
  accept(arrival: Arrival): Promise<InlineResult> {
    if (this.commits.size >= MOST_WAITING)
      return Promise.reject(new WebhookStorageError('unavailable', 'too many requests are waiting for it.'));
    return this.commits.add(arrival) as Promise<InlineResult>;
  }

  private async store(arrivals: readonly Arrival[]): Promise<(Promise<InlineResult> | undefined)[]> {
    const safeUntil = performance.now() + LEASE_MS;
    const insertions = this.plan(arrivals);
    let rows: InsertedRow[] = [];
    const started = new Map<string, Promise<InlineResult>>();
    const fresh = new Set<NewEvent['event']>();
    try {
      rows = await insertEvents(this.db, [...insertions.values()]);
    } finally {
      for (const row of rows) {
        const insertion = insertions.get(row.dedupe_key)!;
        insertions.delete(row.dedupe_key);
        fresh.add(insertion.event);
        const inline = this.dispatch(insertion, row, safeUntil);
        if (inline) started.set(row.dedupe_key, inline);
      }
      for (const { lease, inline, event } of insertions.values())
        if (lease !== null && !inline) this.worker.unreserve(event.source);
    }
    await this.requeueResent([...insertions.values()].filter((insertion) => !insertion.inline));

    return arrivals.map((arrival) => {
      let first: Promise<InlineResult> | undefined;
      for (const { event, dedupeKey, inline } of arrival.events) {
        const { source, id: eventId, type, tenant } = event;
        this.monitor.report('event.received', { source, eventId, type, tenant, duplicate: !fresh.has(event) });
        if (!inline) continue;
        if (!started.has(dedupeKey)) started.set(dedupeKey, this.answerDuplicate(arrival, type, dedupeKey));
        first ??= started.get(dedupeKey);
      }
      return first;
    });
  }

  /**
   * One row for each dedupe key. Taking the lease in the insert saves a claim, but a keyed event must wait its turn,
   * and a large one may have to wait for memory.
   */
  private plan(arrivals: readonly Arrival[]): Map<string, Insertion> {
    const lease = newId('ls');
    const insertions = new Map<string, Insertion>();
    for (const arrival of arrivals) {
      for (const { event, content, dedupeKey, orderKey, version, inline } of arrival.events) {
        if (insertions.has(dedupeKey)) continue;
        const bytes = largeBytesOf(arrival, content);
        const fits = bytes === 0 || this.runner.hasMemoryFor(bytes * arrival.events.length);
        const leased = inline || (orderKey === null && fits && this.worker.reserve(event.source));
        insertions.set(dedupeKey, {
          event,
          content,
          dedupeKey,
          orderKey,
          version,
          inline,
          arrival,
          lease: leased ? lease : null,
        });
      }
    }
    return insertions;
  }

  private dispatch(
    { arrival, event, content, lease, inline }: Insertion,
    row: InsertedRow,
    safeUntil: number,
  ): Promise<InlineResult> | undefined {
    const { source, request } = arrival;
    if (lease === null) return void this.worker.wake(source.name);
    const job: Job = {
      seq: row.seq,
      lease,
      safeUntil,
      source,
      event,
      content,
      largeBytes: inline ? 0 : largeBytesOf(arrival, content),
      receivedAt: row.created_at,
      trace: request.trace,
      orderKey: null,
      version: null,
      stale: false,
      attemptCount: 0,
      tryCount: 0,
      crashCount: 0,
      done: [],
      withdrawn: false,
    };
    if (inline) return this.runInline(job);
    if (row.paused_count > 0) void this.runner.release(job).then(() => this.worker.unreserve(source.name));
    else this.worker.begin(job);
    return undefined;
  }

  private async requeueResent(duplicates: readonly Insertion[]): Promise<void> {
    for (const batch of chunks(duplicates, BULK_BATCH)) {
      const which = this.db.dialect.isIn(
        'dedupe_key',
        batch.map((duplicate) => duplicate.dedupeKey),
      );
      if ((await requeueEvents(this.db, which, ['failed', 'ignored'], batch.length)) > 0) this.worker.wake();
    }
  }

  private async runInline(job: Job): Promise<InlineResult> {
    const { status, reply, interrupted } = await this.runner.run(job, { inlineOnly: true });
    if (status === 'pending') this.worker.wake(job.source.name);
    return status === 'failed' ? 'failed' : interrupted ? 'unfinished' : reply;
  }

  /** Repeats the stored reply, waits for the copy that is running, or runs an event that failed once more. */
  private async answerDuplicate({ source }: Arrival, type: string, dedupeKey: string): Promise<InlineResult> {
    const { db } = this;
    const inline = this.registry.matching(source.name, type).find((handler) => handler.inline)!;
    const deadline = performance.now() + REPLY_WAIT_MS;
    try {
      for (let first = true; performance.now() < deadline; first = false) {
        const [row] = await db.rows<{
          seq: number;
          status: string;
          reply: string | null;
          done: string | null;
          purged: number;
          discarded: number;
        }>(
          sql`SELECT seq, status, reply, done, purged, discarded FROM ${db.tables.events} WHERE dedupe_key = ${dedupeKey}`,
        );
        if (!row) break;
        const answered = fromJsonLines<string>(row.done).includes(inline.name);
        const closed = row.status === 'failed' || row.status === 'ignored';
        if (closed && first && (await requeueEvents(db, sql`seq = ${row.seq}`, [row.status], 1)) > 0 && answered)
          this.worker.wake();
        if (answered || row.status === 'processed' || row.purged || row.discarded)
          return row.reply === null ? undefined : readReply(row.reply);
        if (closed && !first) return 'failed';
        const job = await claimOne(db, source, row.seq);
        if (!job) await sleep(REPLY_POLL_MS);
        // The running copy may have stored its reply since the row was read.
        else if (job.done.includes(inline.name)) await this.runner.release(job).then(() => this.worker.wake());
        else return await this.runInline(job);
      }
    } catch (error) {
      this.monitor.log.trouble('Could not read the reply to a repeated webhook request', error);
    }
    return 'unfinished';
  }
}

function storedBytesOf({ request, events }: Arrival): number {
  return events.reduce((bytes, { content }) => bytes + (content.payload?.length ?? 0), request.body?.length ?? 0);
}

/** What an event takes of the memory for large bodies. The events of a batch share its body. */
function largeBytesOf({ request, events }: Arrival, { payload }: StoredContent): number {
  const [shared, own] = [request.body?.length ?? 0, payload?.length ?? 0];
  return Math.max(shared, own) > SMALL_BODY_BYTES ? Math.ceil(shared / events.length) + own : 0;
}
