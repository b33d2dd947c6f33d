import { dateOf } from '../../database/listing.js';
import type { Session } from '../../database/session.js';
import { sql, type Sql } from '../../database/sql.js';
import type { EndpointSettings, EndpointStatus, WebhookEndpoint } from './endpoint.js';
import { disablerOf, type DisabledColumns } from './operator-lock.js';

export interface EndpointRow extends DisabledColumns {
  id: string;
  tenant: string | null;
  status: EndpointStatus;
  settings: string;
  sealed: string;
  created_at: number;
  disabled_reason: string | null;
  failure_count: number | null;
  first_failure_at: number | null;
  now_at: number;
}

/** Newest first. */
export function readEndpoints(session: Session, where: Sql, lock = false): Promise<EndpointRow[]> {
  const { dialect } = session;
  const health = (column: Sql): Sql =>
    sql`(SELECT ${column} FROM ${dialect.tables.lanes} l WHERE l.id = e.id) AS ${column}`;
  return session.rows(sql`
    SELECT id, tenant, status, settings, sealed, created_at, disabled_at, disabled_reason, disabled_by,
      ${dialect.now} AS now_at, ${health(sql`failure_count`)}, ${health(sql`first_failure_at`)}
    FROM ${dialect.tables.endpoints} e WHERE ${where} ORDER BY created_at DESC, seq DESC ${lock ? dialect.forUpdate() : sql``}`);
}

export function settingsOf(row: EndpointRow): EndpointSettings {
  return JSON.parse(row.settings) as EndpointSettings;
}

export function endpointFrom(row: EndpointRow): WebhookEndpoint {
  return {
    id: row.id,
    tenant: row.tenant,
    status: row.status,
    ...settingsOf(row),
    createdAt: new Date(row.created_at),
    disabledAt: dateOf(row.disabled_at),
    disabledReason: row.disabled_reason,
    disabledBy: disablerOf(row),
    failureCount: row.failure_count ?? 0,
    failingSince: dateOf(row.first_failure_at),
  };
}
