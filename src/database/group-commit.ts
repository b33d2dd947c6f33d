import { detached } from '../common/detached.js';
import { clearInterval, performance, setImmediate, setInterval, sleep } from '../common/timers.js';
import { failureOf, WebhookStorageError } from './storage-error.js';

const BATCH_ITEMS = 500;
const BATCH_BYTES = 8 * 1024 * 1024;
const WATCH_EVERY_MS = 250;
/** A write that takes this long no longer holds up the next one. */
const STALL_MS = 1_000;
const MOST_STALLED = 2;
const BLOCKED_RETRY_MS = 100;
const BUSY_ITEMS = 8;
const GATHER_MS = 20;

export interface GroupCommitOptions<Item, Result> {
  /** Writes all of the items or none, and gives one result each. */
  write(items: Item[]): Promise<Result[]>;
  /** The bytes that an item adds to a statement. */
  weigh?(item: Item): number;
  /** Whether nobody is waiting for this item. After a batch of many such, the next is given a moment to grow. */
  canWait?(item: Item): boolean;
  /** How long a caller waits before it is told that the database is unavailable. */
  deadlineMs: number;
}

interface Entry<Item, Result> {
  readonly item: Item;
  readonly expiresAt: number;
  resolve(result: Result): void;
  reject(error: unknown): void;
}

/** Writes that arrive while one is in flight go out together. An idle system adds no delay. */
export class GroupCommit<Item, Result> {
  private readonly queue: Entry<Item, Result>[] = [];
  /** Queued or being written, oldest first. */
  private readonly open = new Set<Entry<Item, Result>>();
  private readonly flights = new Set<{ startedAt: number }>();
  private scheduled = false;
  private watcher: NodeJS.Timeout | undefined;

  constructor(private readonly options: GroupCommitOptions<Item, Result>) {}

  get size(): number {
    return this.open.size;
  }

  add(item: Item): Promise<Result> {
    return new Promise((resolve, reject) => {
      const entry = { item, expiresAt: performance.now() + this.options.deadlineMs, resolve, reject };
      this.queue.push(entry);
      this.open.add(entry);
      if (this.flights.size === 0) this.schedule();
    });
  }

  private schedule(): void {
    if (this.scheduled || this.queue.length === 0) return;
    this.scheduled = true;
    detached(() => {
      this.watcher ??= setInterval(() => this.watch(), WATCH_EVERY_MS).unref();
      setImmediate(() => void this.flush());
    });
  }

  private async flush(): Promise<void> {
    this.scheduled = false;
    const flight = { startedAt: performance.now() };
    this.flights.add(flight);
    const batch = this.takeBatch();
    await this.write(batch);
    const { canWait } = this.options;
    if (
      canWait &&
      batch.length >= BUSY_ITEMS &&
      this.queue.length < BATCH_ITEMS / 4 &&
      batch.every(({ item }) => canWait(item))
    )
      await sleep(GATHER_MS);
    this.flights.delete(flight);
    this.schedule();
  }

  private takeBatch(): Entry<Item, Result>[] {
    let bytes = 0;
    let count = 0;
    for (const { item } of this.queue) {
      bytes += this.options.weigh?.(item) ?? 0;
      if (count === BATCH_ITEMS || (count > 0 && bytes > BATCH_BYTES)) break;
      count++;
    }
    return this.queue.splice(0, count);
  }

  private async write(entries: Entry<Item, Result>[]): Promise<void> {
    const batch = entries.filter((entry) => this.open.has(entry));
    if (batch.length === 0) return;
    try {
      const results = await this.options.write(batch.map((entry) => entry.item));
      batch.forEach((entry, index) => {
        this.open.delete(entry);
        entry.resolve(results[index]!);
      });
    } catch (error) {
      void this.recover(batch, error);
    }
  }

  /** Halves the batch until the bad or blocked item stands alone. Later batches do not wait for this. */
  private async recover(batch: Entry<Item, Result>[], error: unknown): Promise<void> {
    const failure = failureOf(error);
    if (failure !== 'unavailable' && batch.length > 1) {
      const half = batch.length >> 1;
      await this.write(batch.slice(0, half));
      await this.write(batch.slice(half));
    } else if (failure === 'contention') {
      await sleep(BLOCKED_RETRY_MS * (1 + Math.random()));
      await this.write(batch);
    } else {
      for (const entry of batch) this.fail(entry, error);
    }
  }

  private watch(): void {
    const now = performance.now();
    for (const entry of this.open) {
      if (entry.expiresAt > now) break;
      this.fail(entry, new WebhookStorageError('unavailable', `no commit in ${this.options.deadlineMs / 1000} s.`));
    }
    const firstLive = this.queue.findIndex((entry) => this.open.has(entry));
    this.queue.splice(0, firstLive < 0 ? this.queue.length : firstLive);

    const stalled = [...this.flights].every((flight) => now - flight.startedAt > STALL_MS);
    if (stalled && this.flights.size <= MOST_STALLED) this.schedule();
    if (this.open.size === 0) {
      clearInterval(this.watcher);
      this.watcher = undefined;
    }
  }

  private fail(entry: Entry<Item, Result>, error: unknown): void {
    this.open.delete(entry);
    entry.reject(error);
  }
}
