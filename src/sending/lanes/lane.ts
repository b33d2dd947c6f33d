import { distinct } from '../../common/collections.js';
import { performance } from '../../common/timers.js';
import { LEASE_MS } from '../../database/lease.js';
import { READ_AHEAD_MS, SHORT_PAUSE_MS, type DueDelivery, type LaneRow, type LaneState } from './lane-store.js';
import type { StoredMessage } from './message-cache.js';
import type { Destination, LaneRules } from './target.js';

/** From this many failures in a row, an endpoint gets one request at a time, with pauses. */
export const PROBE_AFTER_FAILURES = 5;
const PROBE_PAUSE_MS = { least: 250, most: 60_000 };
const SLOW_DOWN_MS = 1_000;
/** Timers fire late. A lane may make up this much, or a high rate limit could never be reached. */
const CATCH_UP_MS = 4;
/** After this many requests in a row that could not be made, a lane rests, and another instance may take it. */
const UNSENT_BEFORE_REST = 100;
const UNSENT_REST_MS = 2_000;
const FIRST_READ = 16;
const LARGEST_READ = 1_000;

export interface Parcel {
  readonly delivery: DueDelivery;
  readonly message: StoredMessage;
}

/** The state of a lane whose lease this process holds. Times are by the monotonic clock. */
export class Lane implements LaneState {
  readonly id: string;
  /** Until then, nobody else can have taken the lease. */
  safeUntil: number;
  /** Decrypts on first use, and throws when it cannot. Absent on a one-off lane, where each message has its own. */
  destination: (() => Destination) | undefined;
  /** Being sent, or sent and not recorded yet. */
  readonly taken = new Map<number, DueDelivery>();
  inFlight = 0;
  /** Whether due deliveries may be waiting in the database. */
  hasMore = true;
  /** When to look for more, failing any other sign. */
  lookAt = Infinity;
  /** There was no memory for its bodies, so it does not read again until then. */
  starvedUntil = 0;
  /** Starts nothing more, and is given up when its requests have ended. */
  closing = false;
  /** Rows of the last read that wait behind their ordering key. */
  metWaiting = 0;
  /** It has asked for a pause, so it gets one request at a time until one succeeds. */
  slowed = false;
  failureCount = 0;
  resetCount = 0;
  timer: NodeJS.Timeout | undefined;
  private failingSince: number | null = null;
  private resumeAt = 0;
  private parcels: Parcel[] = [];
  private freshUntil = 0;
  private startedSinceRead = 0;
  private unsentCount = 0;

  constructor(
    row: LaneRow,
    readonly lease: string,
    readonly acquiredAt: number,
    /** Whether a small emit has woken it, and not only a sweep or a large fan-out. */
    public urgent: boolean,
    public rules: LaneRules,
  ) {
    this.id = row.id;
    this.safeUntil = acquiredAt + LEASE_MS;
    this.adopt(row);
  }

  /** Takes over the stored pause and failures. */
  adopt(row: LaneRow): void {
    const now = performance.now();
    this.resetCount = row.reset_count;
    this.slowed = row.failure_count > 0 && row.slowed === 1;
    this.failureCount = row.failure_count;
    this.failingSince = row.failing_ms === null ? null : now - row.failing_ms;
    this.resumeAt = now + Math.max(0, row.pause_ms);
  }

  get pauseMs(): number {
    return Math.max(0, this.resumeAt - performance.now());
  }

  get failingMs(): number | null {
    return this.failingSince === null ? null : performance.now() - this.failingSince;
  }

  get hasFreeSlot(): boolean {
    return this.inFlight < (this.slowed || this.failureCount >= PROBE_AFTER_FAILURES ? 1 : this.rules.concurrency);
  }

  get hasParcels(): boolean {
    return this.parcels.length > 0;
  }

  get hasRead(): boolean {
    return this.freshUntil > 0;
  }

  wake(urgent: boolean): void {
    this.hasMore = true;
    this.urgent ||= urgent;
  }

  /** Whether there is nothing left to hold the lease for. */
  isDone(now: number): boolean {
    return (
      this.taken.size === 0 &&
      (this.closing || (!this.hasMore && !this.hasParcels) || this.resumeAt - now > SHORT_PAUSE_MS)
    );
  }

  /** How many rows to read now, or 0. A quick endpoint gets about what it will send before the next read. */
  wanted(now: number, mayStart: boolean): number {
    if (now > this.freshUntil) this.dropParcels();
    if (now >= this.lookAt && mayStart && this.hasFreeSlot) this.hasMore = true;
    if (this.closing || !this.hasMore || now < this.starvedUntil || this.resumeAt - now > READ_AHEAD_MS / 2) return 0;
    const isQuick = this.startedSinceRead > this.rules.concurrency && now <= this.freshUntil;
    if (!isQuick && !(mayStart && this.hasFreeSlot)) return 0;
    // Reads grow quickly through one key's long line, so that the keys behind it are not held up.
    const expected = this.rules.concurrency - this.inFlight + this.startedSinceRead * 2 + this.metWaiting * 4;
    const wanted = Math.min(LARGEST_READ, Math.max(FIRST_READ, expected));
    return this.parcels.length * 2 >= wanted || (!isQuick && this.hasParcels) ? 0 : wanted + this.taken.size;
  }

  /** Replaces what was read before. */
  load(parcels: Parcel[], readAt: number): void {
    // A delivery that is cancelled during its request passes its key's turn on at once, but the next must still wait.
    const busyKeys = new Set(distinct([...this.taken.values()].map((delivery) => delivery.order_key)));
    this.parcels = parcels
      .filter(({ delivery: { seq, order_key: key } }) => !this.taken.has(seq) && !(key !== null && busyKeys.has(key)))
      .reverse();
    // However slow the read was, it is the newest there is.
    this.freshUntil = Math.max(readAt + READ_AHEAD_MS, performance.now() + 5);
    this.startedSinceRead = 0;
  }

  /** The next delivery, if one may start now. */
  take(now: number): Parcel | undefined {
    if (now > this.freshUntil) this.dropParcels();
    if (this.closing || now < this.resumeAt || now > this.safeUntil || !this.hasFreeSlot) return undefined;
    const parcel = this.parcels.pop();
    if (!parcel) return undefined;
    const { spacingMs } = this.rules;
    if (spacingMs > 0) this.resumeAt = Math.max(this.resumeAt, now - CATCH_UP_MS) + spacingMs;
    this.taken.set(parcel.delivery.seq, parcel.delivery);
    this.inFlight++;
    this.startedSinceRead++;
    return parcel;
  }

  /** For a disabled endpoint. With no pause left, the next holder holds its deliveries at once. */
  retire(): void {
    this.closing = true;
    this.resumeAt = 0;
  }

  /** A fault of our own says nothing about the endpoint's health, but a whole backlog must not churn on it. */
  couldNotSend(): void {
    if (++this.unsentCount % UNSENT_BEFORE_REST === 0)
      this.resumeAt = Math.max(this.resumeAt, performance.now() + UNSENT_REST_MS);
  }

  succeeded(): void {
    this.unsentCount = 0;
    this.failureCount = 0;
    this.failingSince = null;
    this.slowed = false;
  }

  /** `overloaded` is an answer such as 429. No pause of our own choosing is longer than the first retry's wait. */
  failed(overloaded: boolean, retryAfterMs: number | undefined): void {
    const now = performance.now();
    this.failureCount++;
    this.failingSince ??= now;
    this.slowed ||= overloaded;
    const { least, most } = PROBE_PAUSE_MS;
    const probeMs =
      this.failureCount >= PROBE_AFTER_FAILURES ? Math.min(most, Math.max(least, (now - this.failingSince) / 4)) : 0;
    const ownMs = Math.min(Math.max(probeMs, overloaded ? SLOW_DOWN_MS : 0), this.rules.retryScheduleMs[0] ?? 0);
    this.resumeAt = Math.max(this.resumeAt, now + Math.max(ownMs, (overloaded && retryAfterMs) || 0));
  }

  private dropParcels(): void {
    if (!this.hasParcels) return;
    this.parcels = [];
    this.hasMore = true;
  }
}
