import { inspect } from 'node:util';

/** The module is set up wrongly. Thrown at start-up. */
export class WebhookConfigError extends Error {
  override name = 'WebhookConfigError';
}

/** A call was given something it cannot use. Nothing was stored. */
export class WebhookInputError extends Error {
  override name = 'WebhookInputError';
}

/** No such record, or it belongs to another tenant. */
export class WebhookNotFoundError extends Error {
  override name = 'WebhookNotFoundError';
}

/** The record exists, but its status does not allow the action. */
export class WebhookStateError extends Error {
  override name = 'WebhookStateError';
}

/** Thrown by a handler to fail its event at once, without retries. */
export class PermanentWebhookError extends Error {
  override name = 'PermanentWebhookError';
}

const MESSAGE_LIMIT = 2_000;

/** The message of anything that was thrown, cut to a size fit for storing. */
export function messageOf(thrown: unknown): string {
  const { message, code } = Object(thrown) as { message?: unknown; code?: unknown };
  const text = [message, code, thrown].find((part) => typeof part === 'string' && part !== '') as string | undefined;
  return (text ?? inspect(thrown, { depth: 1 })).slice(0, MESSAGE_LIMIT);
}
