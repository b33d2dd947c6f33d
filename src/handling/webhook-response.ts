import { validateHeaderName, validateHeaderValue } from 'node:http';
import { messageOf, WebhookInputError } from '../common/errors.js';
import { assertValid, CheckedElsewhere, isCount, isRecord, Rule } from '../common/validation.js';

export interface WebhookResponseInit {
  /** Default 200. */
  status?: number;
  headers?: Readonly<Record<string, string>>;
  /** Whatever an inline handler may return: an object, text, TwiML or bytes. */
  body?: unknown;
}

class ResponseRules {
  @Rule((value) => isCount(value, 599) && (value as number) >= 200, 'an HTTP status from 200 to 599') status?: unknown;
  @Rule(
    (value) => isRecord(value) && Object.values(value).every((each) => typeof each === 'string'),
    'an object whose values are strings',
  )
  headers?: unknown;
  @CheckedElsewhere() body?: unknown;
}

/** They describe the bytes on one connection, so the server sets them. */
const FRAMING_HEADERS = ['content-length', 'transfer-encoding'];

/**
 * An inline handler's exact answer. Whatever its status, the event is processed and duplicates get the same answer.
 *
 * @example
 * return new WebhookResponse({ headers: { 'Stripe-Version': '2025-03-31.basil' }, body: { approved: true } });
 */
export class WebhookResponse {
  readonly status: number;
  /** With lower-case names. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body: unknown;

  constructor(init: WebhookResponseInit = {}) {
    assertValid(ResponseRules, init, 'WebhookResponse', WebhookInputError);
    this.status = init.status ?? 200;
    this.body = init.body;
    this.headers = Object.fromEntries(
      Object.entries(init.headers ?? {})
        .map(checkHeader)
        .filter(([name]) => !FRAMING_HEADERS.includes(name)),
    );
    if ([204, 304].includes(this.status) && (this.body ?? '') !== '')
      throw new WebhookInputError(`WebhookResponse.body must be left out, because a ${this.status} answer has none.`);
  }
}

function checkHeader([name, value]: [string, string]): [string, string] {
  try {
    validateHeaderName(name);
    validateHeaderValue(name, value);
  } catch (error) {
    throw new WebhookInputError(`WebhookResponse.headers cannot be sent: ${messageOf(error)}.`);
  }
  return [name.toLowerCase(), value];
}
