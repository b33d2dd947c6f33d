import { toMs } from '../../common/duration.js';
import type { Database } from '../../database/database.js';
import { sql } from '../../database/sql.js';
import type { OutboundSettings } from '../../options/settings.js';
import {
  DEFAULT_CONCURRENCY,
  type EndpointSecrets,
  type EndpointSettings,
  type EndpointStatus,
} from '../endpoints/endpoint.js';
import { signingKey } from '../signing-secret.js';
import { laneColumns, type LaneRow } from './lane-store.js';

export interface TargetRow extends LaneRow {
  status: EndpointStatus;
  settings: string;
  sealed: string;
  now_at: number;
}

/** How a lane sends. */
export interface LaneRules {
  readonly concurrency: number;
  /** The least time between two requests. */
  readonly spacingMs: number;
  readonly retryScheduleMs: readonly number[];
  readonly timeoutMs: number;
  readonly profile: string | null;
}

/** Where a request goes and what signs it. */
export interface Destination {
  readonly url: URL;
  readonly headers: Readonly<Record<string, string>>;
  /** The current one first. */
  readonly secrets: readonly string[];
  readonly keys: readonly Buffer[];
}

export async function readTargets(db: Database, ids: readonly string[]): Promise<Map<string, TargetRow>> {
  if (ids.length === 0) return new Map();
  const { dialect, tables } = db;
  const rows = await db.rows<TargetRow>(
    sql`
    SELECT ${laneColumns(db)}, e.status, e.settings, e.sealed, ${dialect.now} AS now_at
    FROM ${tables.endpoints} e JOIN ${tables.lanes} t ON t.id = e.id WHERE ${dialect.isIn('e.id', ids)} AND ${dialect.isIn('t.id', ids)}`,
  );
  return new Map(rows.map((row) => [row.id, row]));
}

export function rulesOf(outbound: OutboundSettings, endpoint?: EndpointSettings): LaneRules {
  return {
    concurrency: endpoint?.concurrency ?? DEFAULT_CONCURRENCY,
    spacingMs: endpoint?.rateLimit ? 1_000 / endpoint.rateLimit : 0,
    retryScheduleMs: endpoint?.retrySchedule?.map(toMs) ?? outbound.retryScheduleMs,
    timeoutMs: endpoint?.timeout ? toMs(endpoint.timeout) : outbound.timeoutMs,
    profile: endpoint?.profile ?? null,
  };
}

export function destinationOf(
  url: string,
  { secret, previous = [], headers = {} }: Pick<EndpointSecrets, 'secret'> & Partial<EndpointSecrets>,
  now = 0,
): Destination {
  const secrets = [secret, ...previous.filter((old) => old.endsAt > now).map((old) => old.secret)];
  return { url: new URL(url), headers, secrets, keys: secrets.map(signingKey) };
}
