import { WebhookInputError } from '../common/errors.js';
import { keyOf } from '../common/keys.js';
import { tenantKey, tenantOf } from '../common/tenant.js';
import { isTypePattern, isWildcard, matchesType, TYPE_PATTERN_HINT } from '../common/type-patterns.js';
import { assertValid, CheckedElsewhere, CountRule, DateRule, isListOf, Rule } from '../common/validation.js';
import type { Database } from './database.js';
import { allOf, join, raw, sql, startsWith, type Sql } from './sql.js';

const DEFAULT_PAGE = 50;
const LARGEST_PAGE = 1_000;
const MOST_TYPES = 2_000;
const MOST_MERGED_TYPES = 16;
/** Rows that one statement of a bulk action touches. */
export const BULK_BATCH = 500;

export interface Page<Item> {
  items: Item[];
  /** Pass it as `cursor` for the next page. `null` on the last one. */
  nextCursor: string | null;
}

export interface Paging {
  /** Default 50, at most 1,000. */
  limit?: number;
  cursor?: string | null;
}

export interface CommonFilter<Status> {
  status?: Status;
  tenant?: string;
  /** A type, or a prefix with a trailing `*`. */
  type?: string;
  /** Stored at or after this time. */
  since?: Date;
  /** Stored before this time. */
  until?: Date;
}

export interface PurgeFilter {
  tenant?: string;
  ids?: readonly string[];
  /** Stored before this time. */
  before?: Date;
}

export interface BulkOptions {
  /** Called after each batch, with the number done so far. */
  onProgress?(done: number): void;
}

export const IdsRule = (): PropertyDecorator =>
  Rule((value) => isListOf(value, (id) => typeof id === 'string', 10_000), 'a list of at most 10,000 ids');

export class FilterRules {
  @CheckedElsewhere() tenant?: unknown;
  @Rule(isTypePattern, TYPE_PATTERN_HINT) type?: unknown;
  @DateRule() since?: unknown;
  @DateRule() until?: unknown;
}

class PagingRules {
  @CountRule(LARGEST_PAGE) limit?: unknown;
  @Rule(
    (value) => value === null || (typeof value === 'string' && /^\d{1,15}-\d{1,15}$/.test(value)),
    'the nextCursor of an earlier page',
  )
  cursor?: unknown;
}

class PurgeRules {
  @CheckedElsewhere() tenant?: unknown;
  @IdsRule() ids?: unknown;
  @DateRule() before?: unknown;
}

/**
 * A bulk action must not widen by mistake: because a value turned out undefined, or because the filter is a promise or a
 * list, which has no keys. `tenantOf` checks the tenant.
 */
export function checkBulkFilter<Filter extends object>(filter: Filter): Filter {
  if (Object.prototype.toString.call(filter) !== '[object Object]')
    throw new WebhookInputError('filter must be an object, such as { ids }.');
  const unset = Object.entries(filter).find(([name, value]) => value == null && name !== 'tenant');
  if (!unset) return filter;
  throw new WebhookInputError(`filter.${unset[0]} is ${unset[1]}. Give it a value, or leave the key out to match all.`);
}

/** Checks a purge, which must not erase everything just because its values were undefined. */
export function checkPurge(
  filter: PurgeFilter,
  confinedTo: string | undefined,
): CommonFilter<never> & { ids?: readonly string[] } {
  assertValid(PurgeRules, checkBulkFilter(filter), 'filter', WebhookInputError);
  const tenant = tenantOf(filter, confinedTo);
  if ((tenant ?? filter.ids ?? filter.before) === undefined) {
    throw new WebhookInputError('purge needs at least one of tenant, ids and before.');
  }
  return { ...(tenant !== undefined && { tenant }), ...(filter.ids && { ids: filter.ids }), until: filter.before };
}

/** The repeated test lets the planner see that the partial index applies. */
export function ofTenant(tenant: string | undefined): Sql | undefined {
  return tenant === undefined ? undefined : sql`tenant_key = ${tenantKey(tenant)} AND tenant_key <> ''`;
}

export function ofType(type: string | undefined): Sql | undefined {
  if (type === undefined) return undefined;
  if (!isWildcard(type)) return sql`type_key = ${keyOf(type)}`;
  return startsWith('type', type.slice(0, -1));
}

export function withinTimes({ since, until }: CommonFilter<unknown>): Sql {
  return allOf([since && sql`created_at >= ${+since}`, until && sql`created_at < ${+until}`]);
}

export function eachStatus(statuses: readonly string[]): Sql[] {
  return statuses.map((status) => sql`status = ${status}`);
}

/**
 * The ranges of the type index that hold a type, or the few types with a prefix. A prefix of many types has none:
 * it is common enough to be found by reading the newest rows.
 */
export async function typeBranches(
  db: Database,
  table: Sql,
  type: string | undefined,
  statuses: readonly Sql[],
): Promise<readonly Sql[] | undefined> {
  if (type === undefined) return undefined;
  if (!isWildcard(type)) return statuses;
  const { dialect } = db;
  const known = await db.rows<{ type_key: string; type: string }>(sql`
    SELECT type_key, (SELECT type FROM ${table} t WHERE t.type_key = k.type_key ORDER BY t.status, t.created_at ${dialect.limit(1)}) AS type
    FROM ${dialect.earliestPer(table, 'type_key', 'status')} k LIMIT ${MOST_TYPES}`);
  const matching = known.filter((row) => matchesType(type, row.type));
  if (known.length === MOST_TYPES || matching.length > MOST_MERGED_TYPES) return undefined;
  return matching.flatMap((row) => statuses.map((status) => sql`type_key = ${row.type_key} AND ${status}`));
}

/** A set of rows. Each branch is one range of an index that ends in `created_at, seq`; the branches are merged. */
export interface Selection {
  readonly table: Sql;
  readonly branches: readonly Sql[];
  readonly where: Sql;
}

interface Position {
  seq: number;
  created_at: number;
}

/** One page of row numbers, newest first. */
export async function pageOf(db: Database, selection: Selection, paging: Paging): Promise<Page<number>> {
  assertValid(PagingRules, paging, 'filter', WebhookInputError);
  const limit = paging.limit ?? DEFAULT_PAGE;
  const [createdAt, seq] = paging.cursor?.split('-').map(Number) ?? [];
  const after = seq === undefined ? undefined : { created_at: createdAt!, seq };
  const rows = await read(db, selection, 'DESC', after, limit + 1);
  const last = rows.length > limit ? rows[limit - 1] : undefined;
  return {
    items: rows.slice(0, limit).map((row) => row.seq),
    nextCursor: last ? `${last.created_at}-${last.seq}` : null,
  };
}

/** Applies `action` to the selection in batches, oldest first, leaving out rows stored after the call. Gives its total. */
export async function inBatches(
  db: Database,
  selection: Selection,
  action: (seqs: number[]) => Promise<number>,
  { onProgress }: BulkOptions = {},
): Promise<number> {
  const [newest] = await db.rows<{ seq: number | null }>(sql`SELECT MAX(seq) AS seq FROM ${selection.table}`);
  const bounded = { ...selection, where: sql`${selection.where} AND seq + 0 <= ${newest?.seq ?? 0}` };
  let done = 0;
  let rows: Position[] = [];
  do {
    rows = await read(db, bounded, 'ASC', rows.at(-1), BULK_BATCH);
    if (rows.length === 0) break;
    done += await action(rows.map((row) => row.seq));
    onProgress?.(done);
  } while (rows.length === BULK_BATCH);
  return done;
}

async function read(
  db: Database,
  selection: Selection,
  direction: 'ASC' | 'DESC',
  after: Position | undefined,
  limit: number,
): Promise<Position[]> {
  const { table, branches, where } = selection;
  if (branches.length === 0) return [];
  const beyond = raw(direction === 'ASC' ? '>' : '<');
  const position =
    after &&
    sql`created_at ${beyond}= ${after.created_at} AND (created_at, seq) ${beyond} (${after.created_at}, ${after.seq})`;
  const order = sql`ORDER BY created_at ${raw(direction)}, seq ${raw(direction)} ${db.dialect.limit(limit)}`;
  const ranges = branches.map(
    (branch) =>
      sql`SELECT * FROM (SELECT seq, created_at FROM ${table} WHERE ${allOf([branch, where, position])} ${order}) part`,
  );
  return db.rows<Position>(sql`SELECT * FROM (${join(ranges, ' UNION ALL ')}) merged ${order}`);
}

export function dateOf(ms: number | null): Date | null {
  return ms === null ? null : new Date(ms);
}
