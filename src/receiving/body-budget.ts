import { clearInterval, setInterval } from '../common/timers.js';

const BUDGET_BYTES = 64 * 1024 * 1024;
const TICK_MS = 250;
/** A sender is slow when it brings less than `SLOW_BYTES` in this many ticks: about 128 KiB a second. */
const WINDOW_TICKS = 6;
const SLOW_BYTES = 192 * 1024;

/** One body's part of the budget. */
export interface Share {
  /** Ends the request, because its sender is slow and others need the room. Absent once the body is whole. */
  drop?: (() => void) | undefined;
  /** Catches a share that is never released, as when its response waits behind another on a dead connection. */
  isOver(): boolean;
}

interface Holding {
  bytes: number;
  /** What it held at each of the last ticks in which it was free to read. */
  history: number[];
}

interface Wish {
  readonly bytes: number;
  readonly needed: number;
  grant(): void;
}

/**
 * Bounds the memory of large bodies. Only bytes that came are counted, so declaring a length takes nothing from others.
 *
 * A body may grow only while all that it still needs would fit. The one that grew last can therefore always finish, and
 * half-read bodies never wait for each other in a circle. Only a slow sender can hold the others up, and it is dropped.
 */
export class BodyBudget {
  private total = 0;
  private readonly holdings = new Map<Share, Holding>();
  private readonly waiting = new Map<Share, Wish>();
  private ticker: NodeJS.Timeout | undefined;

  /** Adds `bytes` to a share, which may need `later` more. Gives a promise if it has to wait for room. */
  take(share: Share, bytes: number, later: number): Promise<void> | undefined {
    const needed = bytes + later;
    if (this.fits(share, needed)) return void this.add(share, bytes);
    this.ticker ??= setInterval(() => this.tick(), TICK_MS).unref();
    return new Promise((grant) => this.waiting.set(share, { bytes, needed, grant }));
  }

  /** Keeps at most `bytes` of a share. */
  shrink(share: Share, bytes: number): void {
    const held = this.holdings.get(share)?.bytes ?? 0;
    if (held > bytes) this.add(share, bytes - held);
    this.grantWaiting();
  }

  release(share: Share): void {
    this.total -= this.holdings.get(share)?.bytes ?? 0;
    this.holdings.delete(share);
    this.waiting.delete(share);
    this.grantWaiting();
  }

  /** A body that is larger than the whole budget is read alone. */
  private fits(share: Share, needed: number): boolean {
    return this.total + needed <= BUDGET_BYTES || this.total === (this.holdings.get(share)?.bytes ?? 0);
  }

  private add(share: Share, bytes: number): void {
    const holding = this.holdings.get(share);
    if (holding) holding.bytes += bytes;
    else this.holdings.set(share, { bytes, history: [] });
    this.total += bytes;
  }

  /** The nearest to its end goes first. */
  private grantWaiting(): void {
    for (const [share, wish] of [...this.waiting].sort(([, a], [, b]) => a.needed - b.needed)) {
      if (!this.fits(share, wish.needed)) continue;
      this.waiting.delete(share);
      this.add(share, wish.bytes);
      wish.grant();
    }
  }

  /** Pace is measured in ticks and not by the clock, so that a blocked event loop makes no sender look slow. */
  private tick(): void {
    const slow: { share: Share; gained: number }[] = [];
    for (const [share, { bytes, history }] of this.holdings) {
      if (share.isOver()) this.release(share);
      if (!share.drop || this.waiting.has(share)) continue;
      if (history.push(bytes) <= WINDOW_TICKS) continue;
      const gained = bytes - history.shift()!;
      if (gained < SLOW_BYTES) slow.push({ share, gained });
    }
    for (const { share } of slow.sort((a, b) => a.gained - b.gained)) {
      if (this.waiting.size === 0) break;
      share.drop!();
      this.release(share);
    }
    if (this.waiting.size > 0 || this.holdings.size > 0) return;
    clearInterval(this.ticker);
    this.ticker = undefined;
  }
}
