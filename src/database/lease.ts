/** Short enough that work resumes within ten seconds of a crash, and long enough to survive two missed renewals. */
export const LEASE_MS = 6_000;
export const RENEW_EVERY_MS = 1_500;
/** How long a shutdown waits to give leases back. Past this they simply run out. */
export const RELEASE_TIMEOUT_MS = 2_000;

/** Most work ends long before its first lease does, and is never renewed. */
export function needsRenewal(safeUntil: number, now: number): boolean {
  return safeUntil - now < LEASE_MS - RENEW_EVERY_MS / 2;
}
