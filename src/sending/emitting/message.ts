import { WebhookInputError } from '../../common/errors.js';
import { keyOf, newId } from '../../common/keys.js';
import { tenantOf } from '../../common/tenant.js';
import { isTypePattern, isWildcard } from '../../common/type-patterns.js';
import type { Subscriber } from '../endpoints/subscriptions.js';
import type { OneOffTarget, OutgoingEvent } from './emit-types.js';
import { toJson } from '../../common/serialisation/to-json.js';

const EVENT_FIELDS = ['type', 'data', 'tenant', 'idempotencyKey', 'orderingKey', 'to'];
const CALL_MIB = 64;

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

/** The messages of one call, each serialised when it is asked for. `address` sees to an event's `to`. */
export function* messagesOf(
  events: readonly OutgoingEvent[],
  tenant: string | undefined,
  payloadLimit: number,
  address: (message: Message, to: OneOffTarget | undefined) => void,
): Generator<Message> {
  let bytes = 0;
  // The caller may empty its list while this is paused.
  for (const event of [...events]) {
    const message = newMessage(event, tenantOf(event, tenant), payloadLimit);
    // A present but empty `to` must not quietly become "every subscriber".
    if ('to' in event) address(message, event.to);
    bytes += message.body.length + (message.sealed?.length ?? 0);
    if (bytes > CALL_MIB * 1024 * 1024) {
      throw new WebhookInputError(
        `The events are over the limit of ${CALL_MIB} MiB for one emitMany. Split them into several calls.`,
      );
    }
    yield message;
  }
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

  const json = toJson(data, `The data of ${type}`, 'data');
  const body = Buffer.from(`{"type":${JSON.stringify(type)},"timestamp":"${new Date().toISOString()}","data":${json}}`);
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
