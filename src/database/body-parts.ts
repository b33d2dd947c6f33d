import type { Database } from './database.js';
import type { Dialect } from './dialects/dialect.js';
import type { Session } from './session.js';
import { raw, sql, type Sql } from './sql.js';

// MySQL and MariaDB refuse a statement that is longer than `max_allowed_packet`, and cannot join a longer value
// together either. So a body that does not fit keeps its first bytes in its own column, and the rest goes into
// `hookline_body_parts`. Other databases have no such table, and nothing here changes what they do.

/** A column that holds exactly this many bytes may have parts. It is more than a claim reads unasked. */
const HEAD_BYTES = 300_007;
const PART_BYTES = 4 * 1024 * 1024;

export interface BodyOwner {
  /** The id of a request or a message. */
  readonly id: string;
  /** For an event's own payload, its dedupe key. */
  readonly member?: string;
}

export interface OwnedBody extends BodyOwner {
  readonly bytes: Buffer | null;
}

/** Gives what a body's own column is to hold. */
export type Fit = (bytes: Buffer | null) => Buffer | null;

/** Runs `insert`, and stores with it the parts of those bodies that are too large for one statement. */
export function insertWithParts<Result>(
  session: Session,
  bodies: () => readonly OwnedBody[],
  insert: (fit: Fit) => Promise<Result>,
): Promise<Result> {
  const { dialect } = session;
  const { largestBody } = dialect;
  const isTooLarge = (bytes: Buffer | null): boolean => (bytes?.length ?? 0) > Math.max(largestBody, HEAD_BYTES);
  const large = largestBody === Infinity ? [] : bodies().filter(({ bytes }) => isTooLarge(bytes));
  if (large.length === 0) return insert((bytes) => bytes);

  return session.atomically(async () => {
    const result = await insert((bytes) => (isTooLarge(bytes) ? bytes!.subarray(0, HEAD_BYTES) : bytes));
    await dialect.insert<Part>(session, {
      table: partsTable(dialect),
      items: large.flatMap((body) => partsOf(body, Math.min(PART_BYTES, largestBody))),
      columns: {
        owner_id: ['text', (part) => part.id],
        member_key: ['text', (part) => part.member ?? ''],
        byte_offset: ['integer', (part) => part.offset],
        body: ['bytes', (part) => part.bytes],
      },
    });
    // The insert skips duplicates.
    await dropUnusedParts(
      session,
      large.map(({ id }) => id),
    );
    return result;
  });
}

interface Part extends OwnedBody {
  readonly offset: number;
}

function partsOf({ bytes, ...owner }: OwnedBody, partBytes: number): Part[] {
  const parts: Part[] = [];
  for (let offset = HEAD_BYTES; offset < bytes!.length; offset += partBytes)
    parts.push({ ...owner, offset, bytes: bytes!.subarray(offset, offset + partBytes) });
  return parts;
}

/** The size of the whole body whose first bytes are in `column`. */
export function wholeLength(dialect: Dialect, column: Sql, id: Sql, member = raw("''")): Sql {
  if (dialect.name !== 'mysql') return sql`LENGTH(${column})`;
  return sql`CASE WHEN LENGTH(${column}) = ${HEAD_BYTES} THEN ${HEAD_BYTES} + (
    SELECT COALESCE(SUM(LENGTH(p.body)), 0) FROM ${partsTable(dialect)} p WHERE p.owner_id = ${id} AND p.member_key = ${member}
  ) ELSE LENGTH(${column}) END`;
}

export function mayHaveParts({ dialect }: Database, bytes: Buffer | null): boolean {
  return dialect.name === 'mysql' && bytes?.length === HEAD_BYTES;
}

/** Reads `column` of the one row that `from` finds, with its parts. One statement, so that a purge cannot cut it short. */
export async function readWhole(db: Database, column: Sql, from: Sql, owner: BodyOwner): Promise<Buffer | null> {
  const parts =
    db.dialect.name === 'mysql'
      ? sql`UNION ALL SELECT byte_offset, body FROM ${partsTable(db.dialect)} WHERE owner_id = ${owner.id} AND member_key = ${owner.member ?? ''}`
      : raw('');
  const rows = await db.rows<{ byte_offset: number; body: Buffer | null }>(
    sql`SELECT 0 AS byte_offset, ${column} AS body FROM ${from} ${parts}`,
  );
  const [head] = rows.sort((a, b) => a.byte_offset - b.byte_offset);
  if (!head?.body || Number(head.byte_offset) !== 0) return null;
  return rows.length === 1 ? head.body : Buffer.concat(rows.map((row) => row.body!));
}

/** Call after erasing or deleting the bodies of these requests or messages, or the payloads of those requests' events. */
export async function dropUnusedParts(session: Session, ownerIds: readonly string[]): Promise<void> {
  const { dialect } = session;
  if (dialect.name !== 'mysql' || ownerIds.length === 0) return;
  const { requests, messages, events } = dialect.tables;
  // Read first, because a DELETE that finds nothing would still lock gaps in a caller's transaction.
  const unused = await session.rows<{ owner_id: string; member_key: string }>(sql`
    SELECT owner_id, member_key FROM ${partsTable(dialect)} p
    WHERE ${dialect.isIn('owner_id', ownerIds)} AND byte_offset = ${HEAD_BYTES} AND CASE WHEN member_key = ''
      THEN NOT EXISTS (SELECT 1 FROM ${requests} r WHERE r.id = p.owner_id AND r.body IS NOT NULL)
        AND NOT EXISTS (SELECT 1 FROM ${messages} m WHERE m.id = p.owner_id AND m.body IS NOT NULL)
      ELSE NOT EXISTS (
        SELECT 1 FROM ${events} e WHERE e.dedupe_key = p.member_key AND e.request_id = p.owner_id AND e.payload IS NOT NULL
      ) END`);
  for (const { owner_id: id, member_key: member } of unused)
    await session.run(sql`DELETE FROM ${partsTable(dialect)} WHERE owner_id = ${id} AND member_key = ${member}`);
}

function partsTable(dialect: Dialect): Sql {
  return raw(dialect.qualify('hookline_body_parts'));
}
