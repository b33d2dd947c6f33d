import { types } from 'node:util';
import { messageOf, WebhookInputError } from '../../common/errors.js';
import { keyOf, newId } from '../../common/keys.js';
import { isTypePattern, isWildcard } from '../../common/type-patterns.js';
import type { Subscriber } from '../endpoints/subscriptions.js';
import type { OutgoingEvent } from './emit-types.js';

const EVENT_FIELDS = ['type', 'data', 'tenant', 'idempotencyKey', 'orderingKey', 'to'];

/** `endpoint_id` names the lane. */
export type Recipient = Pick<Subscriber, 'endpoint_id' | 'disabled'>;

/** An event, serialised once. These bytes are what is stored, signed and sent. */
export interface Message {
  readonly id: string;
  readonly type: string;
  readonly tenant: string | undefined;
  readonly body: Buffer;
  readonly idempotencyKey: string | null;
  readonly orderingKey: string | undefined;
  trace: string | null;
  /** Set when it goes to one place instead of to its subscribers. */
  recipient?: Recipient;
  /** A one-off target, encrypted. */
  sealed?: string;
}

/** Checked by hand, because class-validator would cost more than the rest of an emit. */
export function newMessage(event: OutgoingEvent, tenant: string | undefined, payloadLimit: number): Message {
  const { type, data, idempotencyKey, orderingKey } = event;
  for (const field in event) {
    if (!EVENT_FIELDS.includes(field))
      throw new WebhookInputError(`${field} is not an option of an event: check its spelling, or remove it.`);
  }
  if (!isTypePattern(type) || isWildcard(type))
    throw new WebhookInputError(
      "type must be an event type such as 'invoice.paid', of at most 255 characters and without *.",
    );
  checkKey(idempotencyKey, 'idempotencyKey');
  checkKey(orderingKey, 'orderingKey');

  const body = Buffer.from(
    `{"type":${JSON.stringify(type)},"timestamp":"${new Date().toISOString()}","data":${serialise(type, data)}}`,
  );
  if (body.length > payloadLimit) {
    throw new WebhookInputError(
      `The body of ${type} is ${body.length} bytes, over the limit of ${payloadLimit}. Send less, or raise outbound.payloadLimit.`,
    );
  }
  return {
    id: newId('msg'),
    type,
    tenant,
    body,
    idempotencyKey: idempotencyKey === undefined ? null : keyOf(tenant ?? null, idempotencyKey),
    orderingKey,
    trace: null,
    recipient: undefined,
    sealed: undefined,
  };
}

function checkKey(key: unknown, name: string): void {
  if (key !== undefined && (typeof key !== 'string' || key === ''))
    throw new WebhookInputError(`${name} must be a non-empty string, or be left out.`);
}

function serialise(type: string, data: unknown): string {
  if (types.isPromise(data)) throw new WebhookInputError(`The data of ${type} is a promise. Await it first.`);
  let cause = `it is ${typeof data}. Pass null for an event without data.`;
  try {
    const json = JSON.stringify(data) as string | undefined;
    if (json !== undefined) return json;
  } catch (error) {
    cause = messageOf(error);
  }
  throw new WebhookInputError(`The data of ${type} cannot be serialised as JSON: ${cause}`);
}
