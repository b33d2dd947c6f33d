import { Poller } from '../common/poller.js';
import { Semaphore } from '../common/semaphore.js';
import { performance, sleep } from '../common/timers.js';
import { comesTrue } from '../common/waiting.js';
import type { Database } from '../database/database.js';
import { GroupCommit } from '../database/group-commit.js';
import { LEASE_MS, needsRenewal, RELEASE_TIMEOUT_MS, RENEW_EVERY_MS } from '../database/lease.js';
import { failureOf } from '../database/storage-error.js';
import type { WebhookMonitor } from '../monitoring/webhook-monitor.js';
import type { Settings } from '../options/settings.js';
import { Attempt, type Outcome } from './attempt.js';
import { presumeCrash, renewLeases, settle, SUSPECT_AFTER_CRASHES } from './event-leases.js';
import type { HandlerRegistry } from './handler-registry.js';
import { Interruption } from './handler-run.js';
import { HandlerTransactions } from './handler-transactions.js';
import type { Job, Settlement } from './job.js';

const GIVE_UP_AFTER_CRASHES = 4;
const SETTLE_RETRY_MS = 250;
const LARGE_BODY_BUDGET_BYTES = 32 * 1024 * 1024;

/** Runs leased events: keeps their leases alive, calls their handlers, and stores how they ended. */
export class JobRunner {
  private readonly held = new Map<Job, Attempt | undefined>();
  private readonly transactions: HandlerTransactions;
  private readonly settlements: GroupCommit<Settlement, boolean>;
  private readonly suspects = new Semaphore(1);
  private readonly largeBodies = new Semaphore(LARGE_BODY_BUDGET_BYTES);
  private readonly renewal = new Poller(
    () => this.renew(),
    (error) => this.monitor.log.trouble('Could not renew the leases of running webhook events', error),
  );
  private interrupted = false;
  private closed = false;

  constructor(
    private readonly db: Database,
    private readonly settings: Settings,
    private readonly registry: HandlerRegistry,
    private readonly monitor: WebhookMonitor,
  ) {
    this.transactions = new HandlerTransactions(db, settings.options);
    this.settlements = new GroupCommit({
      write: (settlements) => settle(db, settlements),
      // The next event of a key waits for its turn, and a sender for its reply.
      canWait: ({ job, reply }) => job.orderKey === null && !reply && job.largeBytes === 0,
      deadlineMs: 30_000,
    });
    this.renewal.start(Infinity);
  }

  get heldSeqs(): number[] {
    return [...this.held.keys()].map((job) => job.seq);
  }

  get isQueueing(): boolean {
    return this.transactions.isQueueing;
  }

  get idle(): boolean {
    return this.held.size === 0;
  }

  hasMemoryFor(bytes: number): boolean {
    return this.largeBodies.hasRoomFor(Math.min(bytes, LARGE_BODY_BUDGET_BYTES));
  }

  /** Resolves, and never rejects, once the outcome is stored. `onHandled` is called when the handlers have ended. */
  async run(job: Job, how: { inlineOnly?: boolean; onHandled?(): void } = {}): Promise<Outcome> {
    this.hold(job);
    const bytes = Math.min(job.largeBytes, LARGE_BODY_BUDGET_BYTES);
    const isSuspect = job.crashCount >= SUSPECT_AFTER_CRASHES;
    if (bytes > 0) await this.largeBodies.acquire(how.inlineOnly, bytes);
    // Held until the outcome is stored, or the next suspect's crash would count against this one too.
    if (isSuspect) await this.suspects.acquire();
    const outcome = await (isSuspect ? this.attemptSuspect(job, how.inlineOnly) : this.attempt(job, how.inlineOnly));
    // Storing the outcome takes long enough for the collector to copy whatever is still held.
    job.content = undefined;
    how.onHandled?.();
    if (outcome.stored || (await this.store(outcome))) this.report(outcome);
    if (isSuspect) this.suspects.release();
    if (bytes > 0) this.largeBodies.release(bytes);
    this.held.delete(job);
    return outcome;
  }

  withdraw(seqs: readonly number[]): void {
    const withdrawn = new Set(seqs);
    for (const job of this.held.keys()) job.withdrawn ||= withdrawn.has(job.seq);
  }

  /** Gives a lease back unused. */
  async release(job: Job): Promise<void> {
    this.hold(job);
    await this.store(unstarted(job));
    this.held.delete(job);
  }

  /** Lets running handlers finish within the time, then cuts them short and frees their events for other workers. */
  async finish(withinMs: number): Promise<void> {
    if (await comesTrue(() => this.idle, withinMs)) return;
    this.interrupted = true;
    for (const attempt of this.held.values()) attempt?.interrupt(new Interruption('The app is shutting down.'));
    await comesTrue(() => this.idle, RELEASE_TIMEOUT_MS);
  }

  close(): void {
    this.closed = true;
    void this.renewal.stop();
  }

  private hold(job: Job): void {
    if (this.held.size === 0) this.renewal.wake(RENEW_EVERY_MS);
    this.held.set(job, undefined);
  }

  private async attempt(job: Job, inlineOnly = false): Promise<Outcome> {
    let { content } = job;
    try {
      if (typeof content === 'function' && !this.interrupted) content = await content();
    } catch (error) {
      return this.postpone(job, error);
    }
    if (this.interrupted || typeof content !== 'object') return unstarted(job);
    const attempt = new Attempt(job, content, this.transactions, this.settings.options.around);
    this.held.set(job, attempt);
    return attempt.run(this.registry.matching(job.source.name, job.event.type), inlineOnly);
  }

  /** Events that were running in several crashes go one at a time, so that only the one that causes them is given up. */
  private async attemptSuspect(job: Job, inlineOnly?: boolean): Promise<Outcome> {
    if (job.crashCount >= GIVE_UP_AFTER_CRASHES) {
      const cause = new Error(
        `The process died or froze ${job.crashCount} times in a row while this event was being handled.`,
      );
      return {
        job,
        status: 'failed',
        cause,
        attempt: { at: Date.now(), durationMs: 0, errors: [{ handler: '', message: cause.message }] },
      };
    }
    try {
      const counted = !this.interrupted && (await presumeCrash(this.db, job));
      return counted ? await this.attempt(job, inlineOnly) : unstarted(job);
    } catch (error) {
      return this.postpone(job, error);
    }
  }

  private postpone(job: Job, error: unknown): Outcome {
    this.monitor.log.trouble('Could not start a webhook event', error);
    return { ...unstarted(job), waitMs: SETTLE_RETRY_MS };
  }

  /** Keeps trying through an outage: a result that is dropped means that the handlers run again. */
  private async store(settlement: Settlement): Promise<boolean> {
    while (!this.closed) {
      try {
        return await this.settlements.add(settlement);
      } catch (error) {
        this.monitor.log.trouble('Could not store the result of a webhook event', error);
        if (failureOf(error) === 'refused') break;
        await sleep(SETTLE_RETRY_MS);
      }
    }
    return false;
  }

  private report({ job, status, attempt, cause, waitMs = 0 }: Outcome): void {
    const { source, id: eventId, type, tenant } = job.event;
    const id = String(job.seq);
    if (status === 'ignored') return this.monitor.report('event.ignored', { id, source, eventId, type, tenant });
    if (!attempt) return;
    const notice = { id, source, eventId, type, tenant, attempt: job.attemptCount + 1, durationMs: attempt.durationMs };
    if (status === 'processed') return this.monitor.report('event.processed', notice);
    const failure = { ...notice, error: attempt.errors![0]!.message, cause };
    if (status === 'failed') this.monitor.report('event.failed', failure);
    else this.monitor.report('event.retrying', { ...failure, retryInMs: waitMs });
  }

  private async renew(): Promise<number> {
    const now = performance.now();
    const ageing = [...this.held.keys()].filter((job) => needsRenewal(job.safeUntil, now));
    const renewed = ageing.length > 0 ? await renewLeases(this.db, ageing) : undefined;
    for (const job of ageing) {
      if (!renewed?.has(job.seq)) continue;
      job.safeUntil = now + LEASE_MS;
      job.withdrawn ||= renewed.get(job.seq) !== 'pending';
    }
    return this.idle ? Infinity : RENEW_EVERY_MS;
  }
}

function unstarted(job: Job): Outcome {
  return { job, status: 'pending', interrupted: true };
}
