import { WebhookInputError, WebhookNotFoundError, WebhookStateError } from '../common/errors.js';
import { WebhookStorageError } from '../database/storage-error.js';
import { DisabledByOperatorError } from '../sending/endpoints/operator-lock.js';
import { RefusedUrlError } from '../sending/endpoints/refused-url.js';

/** A request that is turned down, with a message for whoever sent it. */
export class Refusal extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** `undefined` for an error that is not the module's own. A tenant is not told of the app's options and methods. */
export function refusalFor(error: unknown, isOperator: boolean): Refusal | undefined {
  if (error instanceof Refusal) return error;
  if (!isOperator && error instanceof RefusedUrlError) return new Refusal(400, error.reason);
  if (!isOperator && error instanceof WebhookNotFoundError)
    return new Refusal(404, error.message.split(/(?<=\.) /)[0]!);
  if (error instanceof WebhookInputError) return new Refusal(400, error.message);
  if (error instanceof WebhookNotFoundError) return new Refusal(404, error.message);
  if (error instanceof DisabledByOperatorError) return new Refusal(403, error.message);
  if (error instanceof WebhookStateError) return new Refusal(409, error.message);
  // The driver's message may name hosts and tables, so it goes to the log alone.
  if (error instanceof WebhookStorageError) return new Refusal(503, 'The database did not answer. Try again shortly.');
  return undefined;
}
