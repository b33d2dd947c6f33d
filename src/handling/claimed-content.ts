import { groupBy } from '../common/collections.js';
import { readWhole, wholeLength } from '../database/body-parts.js';
import type { Database } from '../database/database.js';
import { raw, sql, type Sql } from '../database/sql.js';
import { StoredContent, type StoredRequest } from './stored-content.js';

/** Larger bodies stay in the database until there is memory for them, since a worker holds many events at once. */
export const SMALL_BODY_BYTES = 256 * 1024;

/** The columns of a `ContentRow`, from the events table as `t`. */
export function contentColumns({ dialect }: Database): Sql {
  const length = wholeLength(dialect, raw('t.payload'), raw('t.request_id'), raw('t.dedupe_key'));
  return sql`t.seq, t.request_id, t.dedupe_key, ${ifSmall('t.payload')} AS payload, ${length} AS byte_count`;
}

export interface ContentRow {
  seq: number;
  request_id: string;
  dedupe_key: string;
  payload: Buffer | null;
  byte_count: number | null;
}

interface RequestRow extends StoredRequest {
  byte_count: number | null;
  tenant_count: number | null;
}

export interface ClaimedContent {
  readonly trace: string | null;
  /** What it takes of the memory for large bodies. */
  readonly largeBytes: number;
  /** For a large event, a function that reads it. */
  readonly content: StoredContent | (() => Promise<StoredContent>);
}

/** Reads what the handlers of claimed events will see, by `seq`. */
export async function readContents(db: Database, rows: readonly ContentRow[]): Promise<Map<number, ClaimedContent>> {
  const contents = new Map<number, ClaimedContent>();
  if (rows.length === 0) return contents;
  const byRequest = groupBy(rows, (row) => row.request_id);
  for (const request of await readRequests(db, [...byRequest.keys()], true)) {
    const events = byRequest.get(request.id)!;
    const { trace } = request;
    const share = Math.ceil((request.byte_count ?? 0) / events.length);
    const read = largeReader(db, request);
    for (const row of events) {
      contents.set(
        row.seq,
        isLarge(request) || isLarge(row)
          ? { trace, largeBytes: share + (row.byte_count ?? 0), content: () => read(row) }
          : { trace, largeBytes: 0, content: new StoredContent(request, row.payload) },
      );
    }
  }
  return contents;
}

/** Reads one event's content, whatever its size. */
export async function readContent(
  db: Database,
  seq: number,
  forOneTenant: boolean,
): Promise<StoredContent | undefined> {
  const [row] = await db.rows<ContentRow>(
    sql`SELECT ${contentColumns(db)} FROM ${db.tables.events} t WHERE t.seq = ${seq}`,
  );
  const [request] = row ? await readRequests(db, [row.request_id], forOneTenant) : [];
  return request && largeReader(db, request)(row!);
}

/** Format 1 stored a batch's bytes even when they held several tenants' events. `forOneTenant` leaves those out. */
async function readRequests(db: Database, ids: readonly string[], forOneTenant: boolean): Promise<RequestRow[]> {
  const { dialect, tables } = db;
  const requests = await db.rows<RequestRow>(sql`
    SELECT id, headers, params, r.query, trace, ${ifSmall('body')} AS body,
      ${wholeLength(dialect, raw('r.body'), raw('r.id'))} AS byte_count,
      CASE WHEN r.query IS NULL THEN (
        SELECT COUNT(DISTINCT e.tenant_key) FROM ${tables.events} e WHERE e.batched = 1 AND e.request_id = r.id
      ) END AS tenant_count
    FROM ${tables.requests} r WHERE ${dialect.isIn('id', ids)}`);
  return requests.map((request) =>
    forOneTenant && (request.tenant_count ?? 0) > 1 ? { ...request, body: null, byte_count: null } : request,
  );
}

/** Fills in what `ifSmall` left out. The events of a batch share one copy of its body. */
function largeReader(db: Database, request: RequestRow): (row: ContentRow) => Promise<StoredContent> {
  const { requests, events } = db.tables;
  const { id } = request;
  let shared: Promise<Buffer | null> | undefined;
  return async (row) => {
    const body = isLarge(request)
      ? await (shared ??= readWhole(db, raw('body'), sql`${requests} WHERE id = ${id}`, { id }))
      : request.body;
    const payload = isLarge(row)
      ? await readWhole(db, raw('payload'), sql`${events} WHERE seq = ${row.seq}`, { id, member: row.dedupe_key })
      : row.payload;
    return new StoredContent({ ...request, body }, payload);
  };
}

function isLarge(row: { byte_count: number | null }): boolean {
  return (row.byte_count ?? 0) > SMALL_BODY_BYTES;
}

function ifSmall(column: string): Sql {
  return raw(`CASE WHEN LENGTH(${column}) <= ${SMALL_BODY_BYTES} THEN ${column} END`);
}
