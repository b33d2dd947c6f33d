import type { IncomingHttpHeaders } from 'node:http';
import { checkTenant } from '../common/tenant.js';
import { assertValid, BooleanRule, CheckedElsewhere, Rule } from '../common/validation.js';
import type { AdminAccess, AdminRequest } from './options.js';

/** Someone whom `authorize` let in. */
export interface Viewer {
  actor: string;
  /** `null` for an operator. */
  tenant: string | null;
  readOnly: boolean;
}

class GrantRules {
  @Rule((value) => typeof value === 'string' && value !== '', 'a non-empty string', true) actor?: unknown;
  @BooleanRule() readOnly?: unknown;
}

class OperatorRules extends GrantRules {
  @Rule((value) => value === true, 'true, or left out for a tenant', true) operator?: unknown;
}

class TenantRules extends GrantRules {
  @CheckedElsewhere() tenant?: unknown;
}

/** Throws unless the answer is exactly one of the two grants: a misspelt `readOnly` must not grant changes. */
export function viewerFrom(answer: unknown): Viewer {
  const isTenant = 'tenant' in Object(answer);
  assertValid(isTenant ? TenantRules : OperatorRules, answer, 'answer', TypeError);
  const { actor, tenant, readOnly = false } = answer as Exclude<AdminAccess, false>;
  return { actor, tenant: isTenant ? checkTenant(tenant) : null, readOnly };
}

/**
 * Whether another site's page made this request. Browsers say so in headers that a page cannot set,
 * and other clients send neither header, so nobody needs a token.
 */
export function isCrossSite({ method, headers }: AdminRequest, trustedOrigins: readonly string[]): boolean {
  if (trustedOrigins.includes(headers.origin ?? '')) return false;
  // Following a link changes nothing, and the linking page cannot read the answer.
  if (method === 'GET' && headers['sec-fetch-mode'] === 'navigate') return false;
  const site = headers['sec-fetch-site'];
  return site === undefined ? hasForeignOrigin(headers) : site !== 'same-origin' && site !== 'none';
}

function hasForeignOrigin({ origin, host, ':authority': authority }: IncomingHttpHeaders): boolean {
  return origin !== undefined && URL.parse(origin)?.host !== String(host ?? authority).toLowerCase();
}
