import timers from 'node:timers';
import promised from 'node:timers/promises';

// The real timers and clock, taken before an app's tests can replace them with fake ones. Commits, leases and shutdown
// wait on these, so under a fake clock that nobody advances they would never end.

export { performance } from 'node:perf_hooks';
export const { clearImmediate, clearInterval, clearTimeout, setImmediate, setInterval, setTimeout } = timers;
export const { setImmediate: nextTurn, setTimeout: sleep } = promised;

/** Whether Jest or Vitest has replaced the global timers, which libraries use. Both mark their fakes this way. */
export function globalTimersAreFake(): boolean {
  return 'clock' in globalThis.setImmediate;
}
