import { distinct } from '../../common/collections.js';
import { WebhookInputError, WebhookNotFoundError, WebhookStateError } from '../../common/errors.js';
import { fromJsonLines } from '../../common/json-lines.js';
import { isId, seqOf } from '../../common/keys.js';
import { tenantOf } from '../../common/tenant.js';
import { assertValid } from '../../common/validation.js';
import {
  checkBulkFilter,
  checkPurge,
  dateOf,
  eachStatus,
  inBatches,
  ofTenant,
  ofType,
  pageOf,
  typeBranches,
  withinTimes,
  type BulkOptions,
  type Page,
  type Paging,
  type PurgeFilter,
  type Selection,
} from '../../database/listing.js';
import { allOf, sql, type Sql } from '../../database/sql.js';
import type { OneOffTarget } from '../emitting/emit-types.js';
import type { EndpointSettings } from '../endpoints/endpoint.js';
import { endpointIdOf, outlastReadAhead, resumeLanes } from '../lanes/lane-store.js';
import { wholeBody } from '../lanes/message-cache.js';
import { required } from '../required-sender.js';
import type { SecretBox } from '../secret-box.js';
import type { Sender } from '../sender.js';
import { cancelDeliveries, purgeDeliveries, replayDeliveries, type AttemptRecord } from './delivery-writes.js';
import {
  DELIVERY_STATUSES,
  DeliveryFilterRules,
  type DeliveryFilter,
  type DeliveryStatus,
  type WebhookDelivery,
  type WebhookDeliveryDetail,
} from './delivery.js';

interface DeliveryRow {
  seq: number;
  message_id: string;
  lane: string;
  type: string;
  tenant: string | null;
  status: DeliveryStatus;
  created_at: number;
  finished_at: number | null;
  due_at: number | null;
  attempt_count: number;
  history: string | null;
  purged: number;
}

/** What was sent, and what became of it. */
export class WebhookDeliveries {
  /** @internal */
  constructor(
    private readonly configured: Sender | undefined,
    private readonly tenant?: string,
  ) {}

  /** The same methods, confined to one tenant. */
  forTenant(tenant: string): WebhookDeliveries {
    return new WebhookDeliveries(this.configured, tenantOf({ tenant }, this.tenant));
  }

  /** Newest first. */
  async list({ limit, cursor, ...filter }: DeliveryFilter & Paging = {}): Promise<Page<WebhookDelivery>> {
    const { db } = this.sender;
    const { items, nextCursor } = await pageOf(db, await this.select(filter), { limit, cursor });
    return { items: (await this.read(db.dialect.isIn('seq', items))).map(deliveryFrom), nextCursor };
  }

  /** The delivery with its payload and attempts, or `null`. */
  async get(id: string): Promise<WebhookDeliveryDetail | null> {
    const { db, box } = this.sender;
    const [row] = await this.read(allOf([sql`seq = ${seqOf(id) ?? 0}`, ofTenant(this.tenant)]));
    if (!row) return null;
    const [stored] = await db.rows<{ body: Buffer | null; sealed: string | null; settings: string | null }>(sql`
      SELECT body, sealed, (SELECT settings FROM ${db.tables.endpoints} e WHERE e.id = ${row.lane}) AS settings
      FROM ${db.tables.messages} m WHERE m.id = ${row.message_id}`);
    const target = stored?.sealed
      ? openTarget(box, stored.sealed, row.message_id)
      : (JSON.parse(stored?.settings ?? 'null') as EndpointSettings | null);
    return {
      ...deliveryFrom(row),
      url: target?.url ?? null,
      payload: JSON.parse((await wholeBody(db, row.message_id, stored?.body ?? null))?.toString() ?? 'null'),
      attempts: fromJsonLines<AttemptRecord>(row.history).map((attempt, index) => ({
        number: index + 1,
        startedAt: new Date(attempt.at),
        durationMs: attempt.durationMs,
        statusCode: attempt.statusCode ?? null,
        response: attempt.excerpt ?? null,
        errorCode: attempt.errorCode ?? null,
        error: attempt.error ?? null,
      })),
    };
  }

  /** Sends it again with the same id and bytes and a fresh schedule, or brings a pending one's retry forward. */
  async replay(id: string): Promise<void> {
    const { status, purged, url, endpointId } = await this.mustGet(id);
    if (purged) throw new WebhookStateError('The delivery was purged, so there is nothing to replay.');
    if (endpointId !== null && url === null) throw new WebhookStateError("The delivery's endpoint was deleted.");
    if (status === 'held') throw new WebhookStateError('The delivery is held. Enable its endpoint to send it.');
    await this.replayMany({ ids: [id], status });
  }

  /** Replays in batches, oldest first, and gives the number. Without a `status` it takes the failed deliveries. */
  async replayMany(filter: DeliveryFilter = {}, options?: BulkOptions): Promise<number> {
    const { sender } = this;
    const status = checkBulkFilter(filter).status ?? 'failed';
    const replay = async (seqs: number[]): Promise<number> => {
      const lanes = await replayDeliveries(sender.db, seqs, status);
      await resumeLanes(sender.db, distinct(lanes));
      sender.wake(distinct(lanes));
      return lanes.length;
    };
    return inBatches(sender.db, await this.select({ ...filter, status }), replay, options);
  }

  /** Cancels one delivery, or the pending and held ones that match a filter, and gives the number. */
  async cancel(which: string | DeliveryFilter, options?: BulkOptions): Promise<number> {
    const { db } = this.sender;
    const filter = typeof which === 'string' ? { ids: [(await this.mustGet(which)).id] } : which;
    const cancel = (seqs: number[]): Promise<number> =>
      db.retrying((session) => cancelDeliveries(session, db.dialect.isIn('seq', seqs)));
    return this.withdraw(await this.select(checkBulkFilter(filter), ['pending', 'held']), cancel, options);
  }

  /** Erases bodies, one-off targets and replies, keeps idempotency keys, and gives the number. Open deliveries are cancelled. */
  async purge(filter: PurgeFilter = {}, options?: BulkOptions): Promise<number> {
    const { db } = this.sender;
    return this.withdraw(
      await this.select(checkPurge(filter, this.tenant)),
      (seqs) => purgeDeliveries(db, seqs),
      options,
    );
  }

  private get sender(): Sender {
    return required(this.configured);
  }

  /** Applies an action that closes deliveries. When this resolves, no worker starts one of them from an earlier read. */
  private async withdraw(
    selection: Selection,
    action: (seqs: number[]) => Promise<number>,
    options?: BulkOptions,
  ): Promise<number> {
    const { db } = this.sender;
    const lanes = new Set<string>();
    const apply = async (seqs: number[]): Promise<number> => {
      const rows = await db.rows<{ lane: string }>(
        sql`SELECT DISTINCT lane FROM ${db.tables.deliveries} WHERE ${db.dialect.isIn('seq', seqs)} AND finished_at IS NULL`,
      );
      for (const { lane } of rows) lanes.add(lane);
      return action(seqs);
    };
    const count = await inBatches(db, selection, apply, options);
    await outlastReadAhead(db, [...lanes]);
    // Ordering keys have passed their turns on.
    this.sender.wake([...lanes]);
    return count;
  }

  private async mustGet(id: string): Promise<WebhookDeliveryDetail> {
    const delivery = await this.get(id);
    if (!delivery)
      throw new WebhookNotFoundError("There is no such delivery. Use an id from list(), not emit()'s message id.");
    return delivery;
  }

  private read(where: Sql): Promise<DeliveryRow[]> {
    const { db } = this.sender;
    return db.rows(sql`
      SELECT seq, message_id, lane, type, tenant, status, created_at, finished_at, due_at, attempt_count, history, purged
      FROM ${db.tables.deliveries} WHERE ${where} ORDER BY created_at DESC, seq DESC`);
  }

  private async select(
    filter: DeliveryFilter,
    anyOf: readonly DeliveryStatus[] = DELIVERY_STATUSES,
  ): Promise<Selection> {
    assertValid(DeliveryFilterRules, filter, 'filter', WebhookInputError);
    const { dialect, tables } = this.sender.db;
    const { status, endpointId, messageId, ids } = filter;
    const statuses = status ? [status] : anyOf;
    const where = allOf([
      ofTenant(tenantOf(filter, this.tenant)),
      ofType(filter.type),
      withinTimes(filter),
      endpointId !== undefined && sql`lane = ${endpointId}`,
    ]);
    if (ids === undefined && messageId === undefined) {
      const byType = await typeBranches(this.sender.db, tables.deliveries, filter.type, eachStatus(statuses));
      return { table: tables.deliveries, branches: byType ?? eachStatus(statuses), where };
    }

    const ofMessages = dialect.isIn('message_id', ids?.filter((id) => isId('msg', id)) ?? []);
    const ofMessage = messageId === undefined ? undefined : sql`message_id = ${messageId}`;
    const named = ids
      ? [ofMessages, sql`${dialect.isIn('seq', distinct(ids.map(seqOf)))} AND NOT (${ofMessages})`]
      : [undefined];
    return {
      table: tables.deliveries,
      branches: named.map((branch) => allOf([branch, ofMessage])),
      where: sql`(${where} AND ${dialect.isIn('status', statuses)}) IS TRUE`,
    };
  }
}

/** A callback whose key is missing can still be looked at and cancelled. The worker's log names the cause. */
function openTarget(box: SecretBox, sealed: string, messageId: string): OneOffTarget | null {
  try {
    return box.open(sealed, messageId);
  } catch {
    return null;
  }
}

function deliveryFrom(row: DeliveryRow): WebhookDelivery {
  const last = fromJsonLines<AttemptRecord>(row.history).at(-1);
  return {
    id: String(row.seq),
    messageId: row.message_id,
    endpointId: endpointIdOf(row.lane) ?? null,
    type: row.type,
    tenant: row.tenant,
    status: row.status,
    createdAt: new Date(row.created_at),
    finishedAt: dateOf(row.finished_at),
    nextAttemptAt: row.status === 'pending' ? dateOf(row.due_at) : null,
    attemptCount: row.attempt_count,
    lastStatusCode: last?.statusCode ?? null,
    lastError: last?.error ?? null,
    purged: row.purged === 1,
  };
}
