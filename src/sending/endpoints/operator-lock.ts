import { WebhookStateError } from '../../common/errors.js';
import { ofTenant } from '../../database/listing.js';
import type { Session } from '../../database/session.js';
import { sql } from '../../database/sql.js';
import { DISABLERS, type Disabler, type EndpointSettings } from './endpoint.js';

/** A tenant tried to undo, or to get round, an operator's disabling of an endpoint. */
export class DisabledByOperatorError extends WebhookStateError {}

export interface DisabledColumns {
  disabled_at: number | null;
  disabled_by: string | null;
}

/**
 * The value of `disabled_by`. An instance that knows only format 1 enables and disables without touching that column,
 * so the value holds the time of the disabling that it speaks of.
 */
export function disablerMark(by: Disabler, disabledAt: number): string {
  return `${by} ${disabledAt}`;
}

export function disablerOf({ disabled_at: at, disabled_by: mark }: DisabledColumns): Disabler | null {
  return DISABLERS.find((by) => at !== null && mark === disablerMark(by, at)) ?? null;
}

export function assertNotLocked(row: DisabledColumns, action: string): void {
  if (disablerOf(row) === 'operator')
    throw new DisabledByOperatorError(`An operator disabled this endpoint, so only an operator can ${action}.`);
}

/** Refuses the URL of an endpoint that an operator has disabled for this tenant. */
export async function assertUrlNotLocked(session: Session, tenant: string, url: string): Promise<void> {
  const disabled = await session.rows<DisabledColumns & { settings: string }>(sql`
    SELECT settings, disabled_at, disabled_by FROM ${session.dialect.tables.endpoints}
    WHERE ${ofTenant(tenant)!} AND status = 'disabled' AND disabled_by IS NOT NULL`);
  const place = placeOf(url);
  const locked = disabled.filter((row) => disablerOf(row) === 'operator');
  if (locked.some((row) => placeOf((JSON.parse(row.settings) as EndpointSettings).url) === place)) {
    throw new DisabledByOperatorError(
      'An operator disabled an endpoint with this URL, so it cannot be used until an operator enables that one.',
    );
  }
}

/** What is left of a URL without the differences that commonly lead to the same receiver. */
function placeOf(url: string): string {
  const { hostname, port, pathname } = new URL(url);
  const path = pathname.replace(/%([\da-f]{2})/gi, (_, hex: string) => String.fromCharCode(parseInt(hex, 16)));
  return [hostname.replace(/\.$/, ''), port, ...path.toLowerCase().split('/').filter(Boolean)].join('/');
}
