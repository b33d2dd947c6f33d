import { messageOf } from '../common/errors.js';

/** `contention` passes when another transaction ends; `unavailable` concerns every row alike; `refused` may be one row's fault. */
export type StorageFailure = 'contention' | 'unavailable' | 'refused';

/** The database did not confirm a statement. Unlike the driver's error, this one carries no parameters. */
export class WebhookStorageError extends Error {
  override name = 'WebhookStorageError';

  constructor(
    readonly failure: StorageFailure,
    cause: unknown,
    /** The driver's error code, for callers that retry their own transaction. */
    readonly code?: string,
  ) {
    super(
      `The webhook database ${failure === 'unavailable' ? 'is unavailable' : 'refused a statement'}: ${messageOf(cause)}`,
    );
  }
}

export function failureOf(error: unknown): StorageFailure {
  return error instanceof WebhookStorageError ? error.failure : 'refused';
}
