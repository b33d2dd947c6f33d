import { clearTimeout, performance, setImmediate, setTimeout } from '../../common/timers.js';
import { SenderFault } from './sender-fault.js';

/** Short, because the request is already signed. */
const LONGEST_WAIT_MS = 2_000;
const PROMPT_MS = 1_000;
const REMEMBERED_URLS = 10_000;

/** For each rank, the part of the budget that requests of that rank and all lower ones may hold together. */
const SHARES = [1 / 4, 1 / 2, 5 / 8, 3 / 4, 7 / 8, 1];
/** A request's rank, by how its URL's last request went and by what is already open. */
const RANKS = {
  prompt: { firstToOrigin: 5, firstToUrl: 4, further: 3 },
  unknown: { firstToOrigin: 4, firstToUrl: 3, further: 0 },
  slow: { firstToOrigin: 2, firstToUrl: 2, further: 1 },
};

/** The right to one socket, for the length of one request. */
export interface Slot {
  readonly url: URL;
  readonly rank: number;
  readonly takenAt: number;
}

interface Waiter {
  readonly url: URL;
  readonly timer: NodeJS.Timeout;
  readonly resolve: (slot: Slot | undefined) => void;
}

/**
 * Shares a fixed number of sockets between requests. An open request is never cut off to make room, as its endpoint may
 * be acting on it. So the likelier a request is to hang, the smaller the part of the budget that it may draw on, and
 * the rest stays free for endpoints that answer.
 */
export class SocketBudget {
  private readonly heldByRank = SHARES.map(() => 0);
  private readonly openByOrigin = new Map<string, number>();
  private readonly openByUrl = new Map<string, number>();
  /** By URL, oldest first. */
  private readonly paces = new Map<string, 'prompt' | 'slow'>();
  /** By URL, in the order in which they are served. */
  private readonly waiting = new Map<string, Set<Waiter>>();
  private admitting?: NodeJS.Immediate;

  constructor(readonly size: number) {}

  get free(): number {
    return this.heldByRank.reduce((free, held) => free - held, this.size);
  }

  /** A slot, if one is free and no other request waits. */
  take(url: URL): Slot | undefined {
    return this.waiting.size === 0 ? this.grant(url) : undefined;
  }

  /** Rejects when no slot comes free soon. Gives nothing when the wait is cancelled. */
  waitFor(url: URL): Promise<Slot | undefined> {
    return new Promise((resolve, reject) => {
      const giveUp = (): void => {
        this.stopWaiting(waiter);
        reject(this.exhausted());
      };
      const waiter = { url, resolve, timer: setTimeout(giveUp, LONGEST_WAIT_MS) };
      this.waiting.set(url.href, (this.waiting.get(url.href) ?? new Set<Waiter>()).add(waiter));
      this.admitSoon();
    });
  }

  release({ url, rank }: Slot): void {
    this.count(url, rank, -1);
    if (this.waiting.size > 0) this.admitSoon();
  }

  /** Call when the slot's request has had its answer, or has failed through its endpoint. */
  notePace({ url, takenAt }: Slot): void {
    this.paces.set(url.href, performance.now() - takenAt < PROMPT_MS ? 'prompt' : 'slow');
    if (this.paces.size > REMEMBERED_URLS) this.paces.delete(this.paces.keys().next().value!);
  }

  cancelWaits(): void {
    for (const waiter of [...this.waiting.values()].flatMap((waiters) => [...waiters])) {
      this.stopWaiting(waiter);
      waiter.resolve(undefined);
    }
  }

  private grant(url: URL): Slot | undefined {
    const rank = this.rankOf(url);
    let held = 0;
    for (let upTo = 0; upTo < SHARES.length; upTo++) {
      held += this.heldByRank[upTo]!;
      if (upTo >= rank && held >= SHARES[upTo]! * this.size) return undefined;
    }
    this.count(url, rank, 1);
    return { url, rank, takenAt: performance.now() };
  }

  private rankOf(url: URL): number {
    const ranks = RANKS[this.paces.get(url.href) ?? 'unknown'];
    if (this.openByUrl.has(url.href)) return ranks.further;
    return this.openByOrigin.has(url.origin) ? ranks.firstToUrl : ranks.firstToOrigin;
  }

  private count(url: URL, rank: number, change: number): void {
    this.heldByRank[rank]! += change;
    addTo(this.openByOrigin, url.origin, change);
    addTo(this.openByUrl, url.href, change);
  }

  /** One pass over the waiting URLs serves all the slots that came free in a turn of the event loop. */
  private admitSoon(): void {
    this.admitting ??= setImmediate(() => {
      this.admitting = undefined;
      for (const [href, waiters] of this.waiting) {
        const waiter = waiters.values().next().value!;
        const slot = this.grant(waiter.url);
        if (!slot) continue;
        this.stopWaiting(waiter);
        waiter.resolve(slot);
        // To the back, where this loop meets it again after every other URL.
        if (this.waiting.delete(href)) this.waiting.set(href, waiters);
      }
    });
  }

  private stopWaiting(waiter: Waiter): void {
    clearTimeout(waiter.timer);
    const waiters = this.waiting.get(waiter.url.href)!;
    waiters.delete(waiter);
    if (waiters.size === 0) this.waiting.delete(waiter.url.href);
  }

  private exhausted(): SenderFault {
    return new SenderFault(
      `No socket came free for a request. Webhooks may use ${this.size} of the process's file descriptors, and slow endpoints only a part of those. Raise its limit (ulimit -n).`,
    );
  }
}

function addTo(counts: Map<string, number>, key: string, change: number): void {
  const count = (counts.get(key) ?? 0) + change;
  if (count > 0) counts.set(key, count);
  else counts.delete(key);
}
