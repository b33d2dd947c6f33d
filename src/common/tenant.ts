import { WebhookInputError } from './errors.js';
import { keyOf } from './keys.js';

/** Stands for "no tenant" in the NOT NULL key columns. */
export const NO_TENANT = '';

export function tenantKey(tenant: string | null | undefined): string {
  return tenant == null ? NO_TENANT : keyOf(tenant);
}

export function checkTenant(tenant: unknown): string {
  if (typeof tenant !== 'string' || tenant === '' || tenant.length > 255 || /[\0\p{Cs}]/u.test(tenant)) {
    throw new WebhookInputError(
      'tenant must be a non-empty string of at most 255 characters. To use no tenant, leave the key out.',
    );
  }
  return tenant;
}

/** The tenant a call applies to. A `tenant` key that is present but empty must not quietly mean "everyone". */
export function tenantOf(input: { tenant?: unknown }, confinedTo: string | undefined): string | undefined {
  if (!('tenant' in input)) return confinedTo;
  const tenant = checkTenant(input.tenant);
  if (confinedTo !== undefined && tenant !== confinedTo) {
    throw new WebhookInputError('tenant differs from the one given to forTenant(). Leave it out.');
  }
  return tenant;
}
