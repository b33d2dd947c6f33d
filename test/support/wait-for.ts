import { setTimeout as sleep } from 'node:timers/promises';

/**
 * Polls until `check` neither throws nor gives `false` or `null`, and returns what it gave.
 * `undefined` passes, since that is what a block of assertions returns.
 */
export async function waitFor<T>(
  check: () => T | Promise<T>,
  { timeout = 10_000, interval = 15 } = {},
): Promise<Exclude<T, false | null>> {
  const deadline = Date.now() + timeout;
  for (;;) {
    try {
      const result = await check();
      if (result !== false && result !== null) return result as Exclude<T, false | null>;
      throw new Error(`Still ${result} after ${timeout} ms: ${check}`);
    } catch (error) {
      if (Date.now() >= deadline) throw error;
    }
    await sleep(interval);
  }
}
