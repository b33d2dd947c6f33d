import { AsyncResource } from 'node:async_hooks';

const startUp = new AsyncResource('hookline');

/** Runs shared work outside the caller's async context, which may belong to another request or tenant. */
export function detached<T>(work: () => T): T {
  // The inner resource absorbs an `enterWith`, which would otherwise stick to the shared one.
  return startUp.runInAsyncScope(() => new AsyncResource('hookline').runInAsyncScope(work));
}
