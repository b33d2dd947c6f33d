import { distinct } from '../common/collections.js';
import { WebhookInputError, WebhookNotFoundError, WebhookStateError } from '../common/errors.js';
import { fromJsonLines } from '../common/json-lines.js';
import { seqOf } from '../common/keys.js';
import { tenantOf } from '../common/tenant.js';
import { assertValid, OneOfRule, TextRule } from '../common/validation.js';
import type { Database } from '../database/database.js';
import {
  BULK_BATCH,
  checkBulkFilter,
  checkPurge,
  eachStatus,
  FilterRules,
  IdsRule,
  inBatches,
  ofTenant,
  ofType,
  pageOf,
  typeBranches,
  withinTimes,
  type BulkOptions,
  type CommonFilter,
  type Page,
  type Paging,
  type PurgeFilter,
  type Selection,
} from '../database/listing.js';
import { allOf, sql } from '../database/sql.js';
import { readContent } from './claimed-content.js';
import { closeEvents, purgeEvents } from './event-erasure.js';
import { hasProviderId, requeueEvents } from './event-writes.js';
import type { InboxWorker } from './inbox-worker.js';
import type { AttemptRecord } from './job.js';
import {
  EVENT_STATUSES,
  ProcessedEvent,
  type EventAttempt,
  type EventRecord,
  type ProcessedEventDetail,
  type ProcessedEventStatus,
} from './processed-event.entity.js';

export interface EventFilter extends CommonFilter<ProcessedEventStatus> {
  source?: string;
  /** The provider's id. */
  eventId?: string;
  ids?: readonly string[];
}

export interface SourceState {
  name: string;
  paused: boolean;
}

class EventFilterRules extends FilterRules {
  @OneOfRule(EVENT_STATUSES) status?: unknown;
  @TextRule() source?: unknown;
  @TextRule() eventId?: unknown;
  @IdsRule() ids?: unknown;
}

/** The inbox: every event that was received, and what became of it. */
export class ProcessedEventsRepository {
  /** @internal */
  constructor(
    private readonly db: Database,
    private readonly worker: InboxWorker,
    private readonly tenant?: string,
  ) {}

  /** The same methods, confined to one tenant. */
  forTenant(tenant: string): ProcessedEventsRepository {
    return new ProcessedEventsRepository(this.db, this.worker, tenantOf({ tenant }, this.tenant));
  }

  /** Newest first. */
  async list({ limit, cursor, ...filter }: EventFilter & Paging = {}): Promise<Page<ProcessedEvent>> {
    const { items, nextCursor } = await pageOf(this.db, await this.select(filter), { limit, cursor });
    const records = new Map((await this.records(items)).map((record) => [record.id, record]));
    return {
      items: distinct(items.map((seq) => records.get(String(seq)))).map((record) => summaryOf(record).event),
      nextCursor,
    };
  }

  /** The event with its payload and attempts, or `null`. */
  async get(id: string): Promise<ProcessedEventDetail | null> {
    const seq = seqOf(id) ?? 0;
    const [record] = await this.records([seq]);
    if (!record || (this.tenant !== undefined && record.tenant !== this.tenant)) return null;
    const content = await readContent(this.db, seq, this.tenant !== undefined);
    if (!content) return null;
    const { event, attempts } = summaryOf(record);
    return Object.assign(event, content.read(), { attempts });
  }

  /**
   * Queues the event again, even a discarded one, or brings a pending one's retry forward.
   * A processed one runs all of its handlers again.
   */
  async replay(id: string): Promise<void> {
    const event = await this.mustGet(id);
    if (event.purged) throw new WebhookStateError(`Event ${event.id} was purged, so there is nothing to replay.`);
    await this.requeue([Number(event.id)], event.status, true);
  }

  /** Replays in batches, oldest first, and gives the number. By default it takes failed events, and never discarded ones. */
  async replayMany(filter: EventFilter = {}, options?: BulkOptions): Promise<number> {
    const status = checkBulkFilter(filter).status ?? 'failed';
    return this.each({ ...filter, status }, options, (seqs) => this.requeue(seqs, status, false));
  }

  /** Gives up on a failed or pending event. It becomes `ignored`, and only `replay` brings it back. */
  async discard(id: string): Promise<void> {
    const event = await this.mustGet(id);
    const which = sql`seq = ${Number(event.id)} AND status <> 'processed'`;
    const closed = await this.db.retrying((session) => closeEvents(session, which, 'ignored', { discarded: sql`1` }));
    if (closed === 0) throw new WebhookStateError(`Event ${event.id} is processed, so there is nothing to discard.`);
    this.worker.withdraw([Number(event.id)]);
  }

  /** Erases bodies, headers and replies, keeps dedupe keys, and gives the number. A pending event becomes `failed`. */
  async purge(filter: PurgeFilter = {}, options?: BulkOptions): Promise<number> {
    return this.each(checkPurge(filter, this.tenant), options, async (seqs) => {
      const purged = await purgeEvents(this.db, seqs);
      this.worker.withdraw(seqs);
      return purged;
    });
  }

  /** Every source that an instance has had, and whether it is paused. */
  async sources(): Promise<SourceState[]> {
    const rows = await this.db.rows<{ name: string; paused: number }>(
      sql`SELECT name, paused FROM ${this.db.tables.sources} ORDER BY name`,
    );
    return rows.map(({ name, paused }) => ({ name, paused: paused === 1 }));
  }

  /** On every instance, events are still stored and answered but no more are started. Inline handlers go on. */
  pause(source: string): Promise<void> {
    return this.setPaused(source, 1);
  }

  resume(source: string): Promise<void> {
    return this.setPaused(source, 0);
  }

  private async requeue(seqs: number[], status: ProcessedEventStatus, evenDiscarded: boolean): Promise<number> {
    const { db } = this;
    const which = db.dialect.isIn('seq', seqs);
    const queued = await (status === 'pending'
      ? db.run(
          sql`UPDATE ${db.tables.events} SET due_at = ${db.dialect.now} WHERE ${which} AND lease IS NULL AND due_at + 0 > ${db.dialect.now}`,
        )
      : requeueEvents(db, which, [status], BULK_BATCH, evenDiscarded));
    this.worker.wake();
    return queued;
  }

  private async setPaused(source: string, paused: number): Promise<void> {
    if (this.tenant !== undefined)
      throw new WebhookInputError(
        'A source serves every tenant, so it cannot be paused or resumed through forTenant().',
      );
    const names = (await this.sources()).map(({ name }) => name);
    if (!names.includes(source))
      throw new WebhookNotFoundError(`There is no such source. The sources are ${names.join(', ')}.`);
    await this.db.run(sql`UPDATE ${this.db.tables.sources} SET paused = ${paused} WHERE name = ${source}`);
    this.worker.wake();
  }

  private async mustGet(id: string): Promise<ProcessedEvent> {
    const [event] = (await this.list({ ids: [id] })).items;
    if (!event)
      throw new WebhookNotFoundError("There is no such event. Use the id from list(), not the provider's eventId.");
    return event;
  }

  private async each(
    filter: EventFilter,
    options: BulkOptions | undefined,
    action: (seqs: number[]) => Promise<number>,
  ): Promise<number> {
    return inBatches(this.db, await this.select(filter), action, options);
  }

  private async select(filter: EventFilter): Promise<Selection> {
    assertValid(EventFilterRules, filter, 'filter', WebhookInputError);
    const { status, source, type, eventId, ids } = filter;
    const { dialect, tables } = this.db;
    const tenant = tenantOf(filter, this.tenant);
    const ofSource = source === undefined ? undefined : sql`source = ${source}`;
    const where = allOf([ofTenant(tenant), ofType(type), ofSource, withinTimes(filter)]);
    const statuses = eachStatus(status ? [status] : EVENT_STATUSES);

    if (ids !== undefined || eventId !== undefined) {
      const named = allOf([
        ids && dialect.isIn('seq', distinct(ids.map(seqOf))),
        eventId !== undefined && hasProviderId(eventId),
      ]);
      return {
        table: tables.events,
        branches: [named],
        where: sql`(${allOf([where, status && statuses[0]])}) IS TRUE`,
      };
    }
    const branches =
      (await typeBranches(this.db, tables.events, type, statuses)) ??
      (tenant !== undefined || source !== undefined
        ? statuses
        : (await this.sources()).flatMap(({ name }) => statuses.map((each) => sql`source = ${name} AND ${each}`)));
    return { table: tables.events, branches, where };
  }

  private records(seqs: readonly number[]): Promise<EventRecord[]> {
    if (seqs.length === 0) return Promise.resolve([]);
    return this.db.session(({ runner }) =>
      runner.manager.createQueryBuilder<EventRecord>(ProcessedEvent.name, 'event', runner).whereInIds(seqs).getMany(),
    );
  }
}

function summaryOf({ history, lease, ...columns }: EventRecord): { event: ProcessedEvent; attempts: EventAttempt[] } {
  const attempts = fromJsonLines<AttemptRecord>(history).map(({ at, durationMs, errors = [] }, index) => ({
    number: index + 1,
    startedAt: new Date(at),
    durationMs,
    error: errors[0]?.message ?? null,
    errors: [...errors],
  }));
  const derived = {
    lastError: attempts.at(-1)?.error ?? null,
    nextAttemptAt: lease === null ? columns.nextAttemptAt : null,
  };
  return { event: Object.assign(new ProcessedEvent(), columns, derived), attempts };
}
