import { crc32 } from 'node:zlib';
import { keyOf, keyOfCommon } from '../common/keys.js';
import { tenantKey } from '../common/tenant.js';
import { insertWithParts, type Fit, type OwnedBody } from '../database/body-parts.js';
import type { Database } from '../database/database.js';
import { LEASE_MS } from '../database/lease.js';
import { requeue, WAITING } from '../database/ordering.js';
import type { Session } from '../database/session.js';
import { allOf, raw, sql, type Sql } from '../database/sql.js';
import type { Source } from '../options/settings.js';
import type { EventIdentity } from './job.js';
import type { StoredContent, StoredRequest } from './stored-content.js';

/** A verified request with its events, ready to be stored. */
export interface Arrival {
  readonly source: Source;
  readonly request: StoredRequest;
  readonly events: readonly NewEvent[];
}

export interface NewEvent {
  readonly event: EventIdentity;
  readonly content: StoredContent;
  readonly dedupeKey: string;
  readonly orderKey: string | null;
  readonly version: string | null;
  readonly inline: boolean;
}

export interface Insertion extends NewEvent {
  readonly arrival: Arrival;
  readonly lease: string | null;
}

export interface InsertedRow {
  seq: number;
  dedupe_key: string;
  created_at: number;
  paused_count: number;
}

function idPrefix(eventId: string): string {
  return crc32(eventId).toString(16).padStart(8, '0');
}

/** Begins with a checksum of the provider's id alone, so that the unique index also serves a search by id. */
export function dedupeKeyOf({ source, tenant, type, id }: EventIdentity, scope: string | undefined): string {
  return idPrefix(id) + keyOf(source, tenant ?? null, type, id, ...(scope === undefined ? [] : [scope]));
}

export function hasProviderId(eventId: string): Sql {
  const prefix = idPrefix(eventId);
  return sql`dedupe_key > ${prefix} AND dedupe_key < ${`${prefix}~`} AND event_id = ${eventId}`;
}

/** Stores the events that are new, and the bytes of each request that has one. Gives the new rows. */
export function insertEvents(db: Database, insertions: readonly Insertion[]): Promise<InsertedRow[]> {
  const { dialect, tables } = db;
  const requests = [...new Set(insertions.map((row) => row.arrival.request))];
  const insert = (session: Session, fit: Fit): Promise<InsertedRow[]> =>
    dialect.insertLinked<Insertion, StoredRequest, InsertedRow>(session, {
      parents: {
        table: tables.events,
        items: insertions,
        columns: {
          dedupe_key: ['text', (row) => row.dedupeKey],
          request_id: ['text', (row) => row.arrival.request.id],
          batched: ['integer', (row) => Number(row.arrival.events.length > 1)],
          source: ['text', (row) => row.event.source],
          event_id: ['text', (row) => row.event.id],
          type: ['text', (row) => row.event.type],
          type_key: ['text', (row) => keyOfCommon(row.event.type)],
          tenant: ['text', (row) => row.event.tenant ?? null],
          tenant_key: ['text', (row) => tenantKey(row.event.tenant)],
          payload: ['bytes', (row) => fit(row.content.payload)],
          order_key: ['text', (row) => row.orderKey],
          turn: ['integer', (row) => (row.orderKey === null ? null : WAITING)],
          version: ['text', (row) => row.version],
          status: ['text', () => 'pending'],
          created_at: ['time', () => 0],
          lease: ['text', (row) => row.lease],
          due_at: ['time', (row) => (row.lease === null ? 0 : LEASE_MS)],
        },
      },
      children: {
        table: tables.requests,
        items: requests,
        columns: {
          id: ['text', (request) => request.id],
          headers: ['text', (request) => request.headers],
          params: ['text', (request) => request.params],
          query: ['text', (request) => request.query],
          trace: ['text', (request) => request.trace],
          body: ['bytes', (request) => fit(request.body)],
        },
      },
      unique: 'dedupe_key',
      link: ['request_id', 'id'],
      returning: sql`t.seq, t.dedupe_key, t.created_at, CASE WHEN t.source IN (SELECT name FROM ${tables.sources} WHERE paused = 1) THEN 1 ELSE 0 END AS paused_count`,
    });
  const bodies = (): OwnedBody[] => [
    ...requests.map(({ id, body }) => ({ id, bytes: body })),
    ...insertions.map(({ content, dedupeKey }) => ({
      id: content.request.id,
      member: dedupeKey,
      bytes: content.payload,
    })),
  ];
  return db.session((session) => insertWithParts(session, bodies, (fit) => insert(session, fit)));
}

/**
 * Queues closed events again, and gives their number. A processed one starts over; others keep their handlers' progress.
 * Someone gave up on a discarded event on purpose, so it is left alone unless `evenDiscarded`.
 */
export async function requeueEvents(
  db: Database,
  which: Sql,
  statuses: readonly string[],
  limit: number,
  evenDiscarded = false,
): Promise<number> {
  const { dialect, tables } = db;
  const wanted = allOf([dialect.isIn('status', statuses), raw('purged = 0'), !evenDiscarded && raw('discarded = 0')]);
  const queued = requeue(dialect.now);
  const rows = await db.retrying((session) =>
    dialect.updateSome(session, {
      table: tables.events,
      key: 'seq',
      where: sql`${which} AND (${wanted}) IS TRUE`,
      limit,
      set: {
        done: raw("CASE WHEN t.status = 'processed' THEN NULL ELSE t.done END"),
        ...queued,
        // An event that was discarded while it ran, and still runs, goes on under its lease.
        due_at: sql`CASE WHEN t.lease IS NULL THEN ${queued.due_at} ELSE t.due_at END`,
        turn: sql`CASE WHEN t.lease IS NULL THEN ${queued.turn} ELSE t.turn END`,
        discarded: raw('0'),
        crash_count: raw('0'),
      },
      returning: raw('t.seq'),
    }),
  );
  return rows.length;
}

/** Makes the sources known to every instance. Only a worker changes a retention: a script's default must not cut it. */
export function registerSources(db: Database, sources: readonly Source[], isWorker: boolean): Promise<void> {
  const { dialect, tables } = db;
  return db.retrying((session) =>
    dialect.insert<Source>(
      session,
      {
        table: tables.sources,
        items: sources,
        columns: { name: ['text', (source) => source.name], retention_ms: ['integer', (source) => source.retentionMs] },
      },
      { key: 'name', set: isWorker ? { retention_ms: dialect.proposed('retention_ms') } : undefined },
    ),
  );
}
