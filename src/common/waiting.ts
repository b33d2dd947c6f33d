import { clearTimeout, performance, setTimeout, sleep } from './timers.js';

/** Whether `work` settled within the time. It is not cancelled, and its failure is not reported. */
export async function settlesWithin(work: Promise<unknown>, ms: number): Promise<boolean> {
  let timer: NodeJS.Timeout | undefined;
  const late = new Promise<boolean>((resolve) => (timer = setTimeout(resolve, ms, false)));
  const settled = await Promise.race([Promise.allSettled([work]).then(() => true), late]);
  clearTimeout(timer);
  return settled;
}

/** Whether the condition came true within the time. */
export async function comesTrue(
  condition: () => boolean | Promise<boolean>,
  ms: number,
  everyMs = 5,
): Promise<boolean> {
  const deadline = performance.now() + ms;
  while (!(await condition())) {
    if (performance.now() >= deadline) return false;
    await sleep(everyMs);
  }
  return true;
}
