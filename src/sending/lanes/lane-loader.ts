import { distinct, groupBy } from '../../common/collections.js';
import { performance } from '../../common/timers.js';
import type { Database } from '../../database/database.js';
import { lineUp, WAITING } from '../../database/ordering.js';
import type { OutboundSettings } from '../../options/settings.js';
import { shelveBatch } from '../endpoints/endpoint-status.js';
import type { EndpointSecrets, EndpointSettings } from '../endpoints/endpoint.js';
import type { SecretBox } from '../secret-box.js';
import { endpointIdOf, readDue, type DueDelivery } from './lane-store.js';
import type { Lane } from './lane.js';
import type { MessageCache } from './message-cache.js';
import { destinationOf, readTargets, rulesOf, type Destination, type TargetRow } from './target.js';

const BODY_BUDGET_BYTES = 32 * 1024 * 1024;
const SMALL_BODY_BYTES = 16 * 1024;
const LINE_UP_BATCH = 1_000;
const STARVED_MS = 20;

/** Reads the due deliveries of held lanes, with their bodies and their endpoints' current settings. */
export class LaneLoader {
  constructor(
    private readonly db: Database,
    private readonly settings: OutboundSettings,
    private readonly box: SecretBox,
    readonly messages: MessageCache,
  ) {}

  async load(wanted: ReadonlyMap<Lane, number>, bytesInFlight: number): Promise<void> {
    if (wanted.size === 0) return;
    const { db } = this;
    const readAt = performance.now();
    // Cleared first, so that a wake-up during the read is kept.
    for (const lane of wanted.keys()) lane.hasMore = false;
    try {
      const rows = await readDue(db, new Map([...wanted].map(([lane, count]) => [lane.id, count])));
      const byLane = groupBy(rows, (row) => row.lane);
      const ready = withinBudget(wanted, byLane, bytesInFlight);
      const waiting = rows.filter((row) => row.turn === WAITING).slice(0, LINE_UP_BATCH);
      const [targets, messages] = await Promise.all([
        readTargets(
          db,
          distinct([...ready].map(([lane, deliveries]) => (deliveries.length > 0 ? endpointIdOf(lane.id) : undefined))),
        ),
        this.messages.read([...ready.values()].flat().map((delivery) => delivery.message_id)),
        waiting.length > 0 && db.retrying((session) => lineUp(session, db.tables.deliveries, waiting)),
      ]);

      const shelved: Lane[] = [];
      for (const [lane, deliveries] of ready) {
        const target = targets.get(lane.id);
        if (target) this.aim(lane, target);
        const sends = target?.status === 'active' || !endpointIdOf(lane.id);
        if (!sends && deliveries.length > 0) shelved.push(lane);
        const found = sends ? deliveries.filter((delivery) => messages.has(delivery.message_id)) : [];
        lane.load(
          found.map((delivery) => ({ delivery, message: messages.get(delivery.message_id)! })),
          readAt,
        );
      }
      for (const lane of shelved) if ((await shelveBatch(db, lane.id)) > 0) lane.hasMore = true;
    } catch (error) {
      for (const lane of wanted.keys()) lane.hasMore = true;
      throw error;
    }
  }

  private aim(lane: Lane, target: TargetRow): void {
    const { id, settings, sealed, now_at: now } = target;
    if (target.reset_count !== lane.resetCount) lane.adopt(target);
    const endpoint = JSON.parse(settings) as EndpointSettings;
    let destination: Destination | undefined;
    lane.rules = rulesOf(this.settings, endpoint);
    lane.destination = (): Destination =>
      (destination ??= destinationOf(endpoint.url, this.box.open<EndpointSecrets>(sealed, id), now));
  }
}

/** Bounds the bodies in memory. Past the budget an idle lane still gets one, so that hanging endpoints cannot starve it. */
function withinBudget(
  wanted: ReadonlyMap<Lane, number>,
  byLane: ReadonlyMap<string, DueDelivery[]>,
  bytesInFlight: number,
): Map<Lane, DueDelivery[]> {
  const ready = new Map<Lane, DueDelivery[]>();
  let bytes = bytesInFlight;
  for (const [lane, count] of wanted) {
    const rows = byLane.get(lane.id) ?? [];
    const admitted: DueDelivery[] = [];
    if (rows.length === count) lane.hasMore = true;
    lane.metWaiting = rows.filter((row) => row.turn === WAITING).length;
    for (const row of rows) {
      if (lane.taken.has(row.seq)) continue;
      const isFirst = lane.inFlight === 0 && admitted.length === 0;
      const fits =
        bytes < BODY_BUDGET_BYTES || (isFirst && (row.byte_count <= SMALL_BODY_BYTES || bytes < BODY_BUDGET_BYTES * 3));
      if (fits && row.turn !== WAITING) {
        admitted.push(row);
        bytes += row.byte_count;
      } else {
        lane.hasMore = true;
        if (!fits) {
          lane.starvedUntil = performance.now() + STARVED_MS;
          break;
        }
      }
    }
    ready.set(lane, admitted);
  }
  return ready;
}
