import type { Duration } from './duration.js';

/** Ten attempts over about three days, as the Standard Webhooks specification suggests. */
export const STANDARD_RETRY_SCHEDULE: readonly Duration[] = Object.freeze([
  '5s',
  '5m',
  '30m',
  '2h',
  '5h',
  '10h',
  '14h',
  '20h',
  '24h',
]);

const JITTER = 0.2;

/** How long to wait after the given number of failures, or `undefined` when it is time to give up. */
export function nextWaitMs(scheduleMs: readonly number[], failures: number): number | undefined {
  const wait = scheduleMs[failures - 1];
  return wait === undefined ? undefined : Math.round(wait * (1 + JITTER * (2 * Math.random() - 1)));
}
