import { Poller } from '../common/poller.js';
import { performance } from '../common/timers.js';
import { settlesWithin } from '../common/waiting.js';
import type { Database } from '../database/database.js';
import type { WebhookMonitor } from '../monitoring/webhook-monitor.js';
import type { Settings, Source } from '../options/settings.js';
import { claimDue, readDueTimes } from './event-leases.js';
import type { JobRunner } from './job-runner.js';
import type { Job } from './job.js';

const SLOWEST_POLL_MS = 500;
const FASTEST_POLL_MS = 5;
const LARGEST_CLAIM = 500;
/** How long a few free slots wait for more. Longer while handlers queue for a connection, as new ones would too. */
const GATHER_MS = { usually: 20, whileQueueing: 100 };
/** Results that wait to be stored count too, so a slow database slows the handlers down. */
const UNSTORED_FACTOR = 4;

interface Load {
  readonly source: Source;
  /** Reserved or running. */
  busy: number;
  /** Reserved, running, or ended and not stored yet. */
  held: number;
  /** Due events may be waiting in the database, and new ones must not overtake them. */
  backlog: boolean;
  claimAt: number;
}

/** Decides which events this instance handles: fresh ones while it has room, and the backlog from the database. */
export class InboxWorker {
  private readonly loads: ReadonlyMap<string, Load>;
  private readonly poller = new Poller(
    () => this.poll(),
    (error) => this.monitor.log.trouble('Could not claim webhook events', error),
  );
  private restMs = FASTEST_POLL_MS;
  private lookAt = 0;

  constructor(
    private readonly db: Database,
    settings: Settings,
    private readonly runner: JobRunner,
    private readonly monitor: WebhookMonitor,
  ) {
    this.loads = new Map(
      [...settings.sources].map(([name, source]) => [
        name,
        { source, busy: 0, held: 0, backlog: false, claimAt: Infinity },
      ]),
    );
  }

  start(): void {
    if (this.loads.size > 0) this.poller.start();
  }

  async stop(withinMs: number): Promise<void> {
    const deadline = performance.now() + withinMs;
    await settlesWithin(this.poller.stop(), withinMs);
    await this.runner.finish(deadline - performance.now());
  }

  /** Says that events have become due, of one source or of any. */
  wake(source?: string): void {
    const load = this.loads.get(source ?? '');
    if (!load) return this.lookIn(0);
    load.backlog = true;
    this.claimSoon(load);
  }

  /** Says that these events were discarded or purged. Other instances learn it when they renew their leases. */
  withdraw(seqs: readonly number[]): void {
    this.runner.withdraw(seqs);
    // Their ordering keys may have passed their turns on.
    this.wake();
  }

  /** Takes a slot for an event that is about to be stored with its lease. Follow it with `begin` or `unreserve`. */
  reserve(source: string): boolean {
    const load = this.loads.get(source)!;
    if (this.poller.stopped || load.backlog || room(load) === 0) return false;
    load.busy++;
    load.held++;
    return true;
  }

  unreserve(source: string): void {
    const load = this.loads.get(source)!;
    load.busy--;
    load.held--;
    this.claimSoon(load);
  }

  begin(job: Job): void {
    const load = this.loads.get(job.source.name)!;
    const onHandled = (): void => {
      load.busy--;
      this.claimSoon(load);
    };
    if (this.poller.stopped) return void this.runner.release(job).then(() => this.unreserve(job.source.name));
    void this.runner.run(job, { onHandled }).then(({ status, waitMs = 0 }) => {
      load.held--;
      if (status === 'pending') this.lookIn(waitMs);
      // Closing it has passed the turn to the next event of its key.
      else if (job.orderKey !== null) load.backlog = true;
      this.claimSoon(load);
    });
  }

  /** Waits a moment for more slots when few are free, because a claim costs about the same for one event or for many. */
  private claimSoon(load: Load): void {
    const free = load.backlog ? room(load) : 0;
    if (free === 0) return;
    const gatherMs = this.runner.isQueueing ? GATHER_MS.whileQueueing : GATHER_MS.usually;
    const inMs = free * 2 >= load.source.concurrency ? 0 : gatherMs;
    load.claimAt = Math.min(load.claimAt, performance.now() + inMs);
    this.poller.wake(inMs);
  }

  private lookIn(ms: number): void {
    this.lookAt = Math.min(this.lookAt, performance.now() + ms);
    this.poller.wake(ms);
  }

  private async poll(): Promise<number> {
    if (performance.now() >= this.lookAt) await this.look();
    const loads = [...this.loads.values()];
    await Promise.all(loads.filter((load) => load.claimAt <= performance.now()).map((load) => this.claim(load)));
    return Math.min(this.lookAt, ...loads.map((load) => load.claimAt)) - performance.now();
  }

  /** Finds work that other instances stored, and retries that have come due. Looks more often while there is some. */
  private async look(): Promise<void> {
    this.restMs = Math.min(SLOWEST_POLL_MS, this.restMs * 2);
    this.lookAt = performance.now() + this.restMs;
    const unknown = [...this.loads].filter(([, load]) => !load.backlog).map(([name]) => name);
    if (unknown.length === 0) return;
    for (const { name, wait_ms: waitMs } of await readDueTimes(this.db, unknown)) {
      if (waitMs === null) continue;
      if (waitMs <= 0) this.wake(name);
      else this.lookAt = Math.min(this.lookAt, performance.now() + waitMs);
    }
  }

  private async claim(load: Load): Promise<void> {
    const limit = Math.min(room(load), LARGEST_CLAIM);
    load.claimAt = Infinity;
    if (limit === 0 || !load.backlog) return;
    // Cleared first, so that a wake-up during the claim is kept. The slots are taken, so nothing overtakes meanwhile.
    load.backlog = false;
    load.busy += limit;
    load.held += limit;
    let taken = 0;
    try {
      const { jobs, more } = await claimDue(this.db, load.source, limit, this.runner.heldSeqs);
      taken = jobs.length;
      load.backlog ||= more;
      for (const job of jobs) this.begin(job);
    } finally {
      load.busy -= limit - taken;
      load.held -= limit - taken;
      this.claimSoon(load);
    }
    if (taken > 0) {
      this.restMs = FASTEST_POLL_MS;
      if (!load.backlog) this.lookIn(FASTEST_POLL_MS);
    }
  }
}

function room({ source, busy, held }: Load): number {
  return Math.max(0, Math.min(source.concurrency - busy, source.concurrency * UNSTORED_FACTOR - held));
}
