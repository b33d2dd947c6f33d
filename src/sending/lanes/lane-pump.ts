import { chunks } from '../../common/collections.js';
import { newId } from '../../common/keys.js';
import { Poller } from '../../common/poller.js';
import { clearTimeout, performance, setTimeout } from '../../common/timers.js';
import { comesTrue, settlesWithin } from '../../common/waiting.js';
import type { Database } from '../../database/database.js';
import { LEASE_MS, needsRenewal, RELEASE_TIMEOUT_MS, RENEW_EVERY_MS } from '../../database/lease.js';
import { BULK_BATCH } from '../../database/listing.js';
import type { WebhookLog } from '../../monitoring/webhook-log.js';
import { recordResults, type DeliveryResult } from '../deliveries/delivery-writes.js';
import type { Courier } from './courier.js';
import { LaneLine } from './lane-line.js';
import type { LaneLoader } from './lane-loader.js';
import { acquireLanes, LANES_PER_STATEMENT, readNextDue, saveLanes, SHORT_PAUSE_MS } from './lane-store.js';
import { Lane, type Parcel } from './lane.js';
import type { LaneRules } from './target.js';

const MOST_LANES = 4_096;
/** Past this many open requests, a lane gets one at a time. */
const SHARED_REQUESTS = 2_048;
/** A delivery that is due within this time gets a timer. Later ones are left to the sweep. */
const TIMER_HORIZON_MS = 2_000;

/**
 * Drives every lane that this process holds, with a few statements for all of them in each cycle: take and record,
 * then read and release. Results are recorded before the next read, so a read never sees a delivery that has been sent.
 */
export class LanePump {
  private readonly lanes = new Map<string, Lane>();
  private readonly line = new LaneLine();
  private readonly results: DeliveryResult[] = [];
  private readonly cycles = new Poller(
    () => this.cycle(),
    (error) => this.log.trouble('Could not claim or record webhook deliveries', error),
  );
  private readonly renewal = new Poller(
    () => this.renew(),
    (error) => this.log.trouble('Could not renew the leases of webhook endpoints', error),
  );
  private inFlight = 0;
  private bytesInFlight = 0;
  private accepting = false;
  private abandoned = false;

  constructor(
    private readonly db: Database,
    private readonly defaults: LaneRules,
    private readonly loader: LaneLoader,
    private readonly courier: Courier,
    private readonly log: WebhookLog,
    /** Gets the lanes that still have work when this process stops. */
    private readonly handOver: (lanes: string[]) => void,
  ) {}

  /** Whether more lanes would be taken up promptly. */
  get hasRoom(): boolean {
    return this.accepting && this.lanes.size < MOST_LANES && this.line.urgent.size < LANES_PER_STATEMENT * 4;
  }

  get backlog(): number {
    return this.line.queued.size;
  }

  get idle(): boolean {
    return this.lanes.size === 0;
  }

  start(): void {
    this.accepting = true;
    this.cycles.start();
    this.renewal.start(RENEW_EVERY_MS);
  }

  wake(ids: Iterable<string>, urgent: boolean): void {
    if (!this.accepting) return;
    for (const id of ids) {
      const lane = this.lanes.get(id);
      if (lane) lane.wake(urgent);
      else this.line[urgent ? 'urgent' : 'queued'].add(id);
    }
    this.cycles.wake();
  }

  /** Lets open requests end within the time. Those that do not are cut off, cost no attempt, and are sent again. */
  async stop(withinMs: number, cutOff: () => Promise<void>): Promise<void> {
    if (!this.accepting) return;
    this.accepting = false;
    this.cycles.wake();
    await comesTrue(() => this.inFlight === 0, withinMs);
    this.abandoned = true;
    await cutOff();
    this.cycles.wake();
    await comesTrue(() => this.idle, RELEASE_TIMEOUT_MS);
    await settlesWithin(Promise.all([this.cycles.stop(), this.renewal.stop()]), RELEASE_TIMEOUT_MS / 4);
  }

  private async cycle(): Promise<number> {
    this.line.pace(this.results.map(({ delivery }) => this.lanes.get(delivery.lane)!));
    await allEnded([this.acquire(), this.record()]);

    const now = performance.now();
    const turnMs = this.line.turnMs(this.lanes.size);
    const isFull = this.lanes.size >= MOST_LANES;
    const wanted = new Map<Lane, number>();
    const done: Lane[] = [];
    for (const lane of this.lanes.values()) {
      const isInTheWay = isFull || (this.line.saturated && !lane.urgent);
      if (!this.accepting || (isInTheWay && lane.hasRead && now - lane.acquiredAt > turnMs)) lane.closing = true;
      const count = lane.wanted(now, this.mayStart(lane));
      if (lane.isDone(now)) done.push(lane);
      else if (count > 0 && wanted.size < LANES_PER_STATEMENT) wanted.set(lane, count);
    }
    await allEnded([this.load(wanted), this.release(done)]);

    const canAcquire = this.accepting && this.lanes.size < MOST_LANES && this.line.size > 0;
    if (wanted.size > 0 || canAcquire || this.results.length > 0) return 0;
    return this.idle ? Infinity : 25;
  }

  private async acquire(): Promise<void> {
    const room = this.accepting ? Math.min(LANES_PER_STATEMENT, MOST_LANES - this.lanes.size) : 0;
    const taken = this.line.take(room);
    const ids: string[] = [];
    for (const [id, urgent] of taken) {
      const held = this.lanes.get(id);
      if (held) held.wake(urgent);
      else ids.push(id);
    }
    if (ids.length === 0) return;
    const lease = newId('ls');
    const askedAt = performance.now();
    for (const row of await acquireLanes(this.db, ids, lease))
      this.lanes.set(row.id, new Lane(row, lease, askedAt, taken.get(row.id)!, this.defaults));
  }

  private async record(): Promise<void> {
    for (const batch of chunks([...this.results], BULK_BATCH)) {
      const recorded = await recordResults(this.db, batch);
      this.results.splice(0, batch.length);
      for (const result of batch) {
        const { delivery, waitMs } = result;
        const lane = this.lanes.get(delivery.lane)!;
        lane.taken.delete(delivery.seq);
        // A closed keyed delivery has passed its turn on.
        if (delivery.order_key !== null) lane.hasMore = true;
        if (waitMs !== undefined) lane.lookAt = Math.min(lane.lookAt, performance.now() + waitMs);
        if (recorded.has(delivery.seq)) this.courier.report(result);
        // Sending on would only repeat requests whose results cannot be stored.
        else lane.closing = true;
      }
    }
  }

  private async load(wanted: ReadonlyMap<Lane, number>): Promise<void> {
    await this.loader.load(wanted, this.bytesInFlight);
    // Another instance's wake-up cannot reach a held lane, so its holder looks now and then.
    const lookAt = performance.now() + Math.min(1_000, Math.max(100, this.lanes.size / 2));
    for (const lane of wanted.keys()) {
      lane.lookAt = lookAt;
      // To the back of the line, in case more lanes want to read than one statement takes.
      this.lanes.delete(lane.id);
      this.lanes.set(lane.id, lane);
      this.fill(lane);
    }
  }

  /** Looks once more after letting go: a wake-up that came while the lease was held found the lane taken. */
  private async release(lanes: readonly Lane[]): Promise<void> {
    for (const batch of chunks(lanes, LANES_PER_STATEMENT)) {
      for (const lane of batch) lane.closing = true;
      await saveLanes(this.db, batch, 'release');
      for (const lane of batch) {
        clearTimeout(lane.timer);
        this.lanes.delete(lane.id);
      }
      const unpaused = batch.filter((lane) => lane.pauseMs <= SHORT_PAUSE_MS).map((lane) => lane.id);
      const due: string[] = [];
      for (const { lane, wait_ms: waitMs } of unpaused.length > 0 ? await readNextDue(this.db, unpaused) : []) {
        if (waitMs <= 0) due.push(lane);
        else if (waitMs < TIMER_HORIZON_MS) setTimeout(() => this.wake([lane], true), waitMs + 1).unref();
      }
      if (due.length > 0 && !this.accepting) this.handOver(due);
      const urgent = new Set(
        this.lanes.size < MOST_LANES / 2 ? batch.filter((lane) => lane.urgent).map(({ id }) => id) : [],
      );
      for (const id of due) this.wake([id], urgent.has(id));
    }
  }

  private mayStart(lane: Lane): boolean {
    return this.accepting && (lane.inFlight === 0 || this.inFlight < SHARED_REQUESTS);
  }

  private fill(lane: Lane): void {
    const now = performance.now();
    for (let parcel; this.mayStart(lane) && (parcel = lane.take(now));) void this.send(lane, parcel);
    if (
      lane.timer ||
      !lane.hasParcels ||
      !lane.hasFreeSlot ||
      lane.closing ||
      !this.mayStart(lane) ||
      now > lane.safeUntil
    )
      return;
    lane.timer = setTimeout(
      () => {
        lane.timer = undefined;
        this.fill(lane);
        this.cycles.wake();
      },
      Math.min(lane.pauseMs, SHORT_PAUSE_MS),
    );
  }

  private async send(lane: Lane, parcel: Parcel): Promise<void> {
    this.inFlight++;
    this.bytesInFlight += parcel.message.body.length;
    const result = await this.courier.deliver(lane, parcel, () => this.abandoned);
    this.inFlight--;
    this.bytesInFlight -= parcel.message.body.length;
    lane.inFlight--;
    this.loader.messages.noteSent(parcel.message);
    if (result) this.results.push(result);
    else lane.taken.delete(parcel.delivery.seq);
    this.fill(lane);
    this.cycles.wake();
  }

  private async renew(): Promise<number> {
    const now = performance.now();
    const ageing = [...this.lanes.values()].filter((lane) => needsRenewal(lane.safeUntil, now));
    const held = await saveLanes(this.db, ageing, 'renew');
    for (const lane of ageing) {
      if (held.has(lane.id)) lane.safeUntil = now + LEASE_MS;
      else lane.closing = true;
    }
    return RENEW_EVERY_MS;
  }
}

/** Unlike `Promise.all`, waits for every step before it fails, so that none runs on into the next cycle. */
async function allEnded(steps: readonly Promise<void>[]): Promise<void> {
  for (const step of await Promise.allSettled(steps)) if (step.status === 'rejected') throw step.reason;
}
