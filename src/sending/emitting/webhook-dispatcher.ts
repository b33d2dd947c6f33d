import type { EntityManager } from 'typeorm';
import { messageOf, WebhookInputError } from '../../common/errors.js';
import { keyOf } from '../../common/keys.js';
import { tenantOf } from '../../common/tenant.js';
import { assertValid, CheckedElsewhere, isListOf, isRecord, Rule } from '../../common/validation.js';
import { SpanKind, Traced } from '../../monitoring/tracing.js';
import { ONE_OFF_PREFIX } from '../lanes/lane-store.js';
import { required } from '../required-sender.js';
import type { Sender } from '../sender.js';
import { isSecret, SECRET_HINT } from '../signing-secret.js';
import { checkCustomHeaders } from '../transport/custom-headers.js';
import type {
  AnyEvents,
  EmitManyOptions,
  EmitOptions,
  EmitResult,
  EventCatalogue,
  OneOffTarget,
  OutgoingEvent,
} from './emit-types.js';
import { messagesOf, type Message } from './message.js';

const MOST_EVENTS = 100_000;

class TargetRules {
  @CheckedElsewhere() url?: unknown;
  @Rule(isSecret, SECRET_HINT, true) secret?: unknown;
  @CheckedElsewhere() headers?: unknown;
}

/** Sends events. `Events` maps each type to its data, so that a wrong type or payload does not compile. */
export class WebhookDispatcher<Events extends EventCatalogue = AnyEvents> {
  /** @internal */
  constructor(
    private readonly configured: Sender | undefined,
    protected readonly tenant?: string,
  ) {}

  /** The same methods, confined to one tenant. */
  forTenant(tenant: string): WebhookDispatcher<Events> {
    return new WebhookDispatcher(this.configured, tenantOf({ tenant }, this.tenant));
  }

  /** Resolves once the event is in the database, whether the queue is up or not. */
  async emit<Type extends keyof Events & string>(
    type: Type,
    data: Events[Type],
    options: EmitOptions = {},
  ): Promise<EmitResult> {
    const { manager, ...event } = options;
    const [result] = await this.emitMany([{ ...event, type, data } as OutgoingEvent<Events>], { manager });
    return result!;
  }

  /** Stores all of the events or none, in the order given. */
  async emitMany(events: readonly OutgoingEvent<Events>[], options: EmitManyOptions = {}): Promise<EmitResult[]> {
    checkEmitMany(events, options);
    const sender = required(this.configured);
    const tenant = tenantOf(options, this.tenant);
    if (events.length === 0) return [];
    const manager = options.manager ?? sender.ambient?.current();
    return sender.intake.admit(
      messagesOf(events, tenant, sender.settings.payloadLimit, (message, to) => address(message, to, sender)),
      events.some((event) => event.orderingKey !== undefined),
      (messages) => store(messages, manager, sender),
    );
  }
}

async function store(
  messages: Message[],
  manager: EntityManager | null | undefined,
  { outbox }: Sender,
): Promise<EmitResult[]> {
  const span = Traced.here('webhook.emit', SpanKind.PRODUCER)?.describe({
    'webhook.type': messages[0]!.type,
    'webhook.count': messages.length,
  });
  if (span) for (const message of messages) message.trace = span.stored;
  try {
    const results = await outbox.add(messages, manager);
    span?.end();
    return results;
  } catch (error) {
    span?.end(messageOf(error));
    throw error;
  }
}

/** @internal */
export function checkEmitMany(events: unknown, options: object): void {
  if (!isListOf(events, isRecord, MOST_EVENTS))
    throw new WebhookInputError('events must be a list of at most 100,000 objects, each with type and data.');
  for (const name in options) {
    // A misspelt tenant would send the events to other endpoints.
    if (name !== 'tenant' && name !== 'manager')
      throw new WebhookInputError(
        `${name} is not an option of emitMany, which takes tenant and manager. Put other options on each event.`,
      );
  }
}

/** @internal */
export function checkTarget(to: OneOffTarget | undefined): void {
  assertValid(TargetRules, to, 'to', WebhookInputError);
}

/** One-off callbacks share a lane for each tenant and origin. */
function address(message: Message, to: OneOffTarget | undefined, { policy, box }: Sender): void {
  checkTarget(to);
  const url = policy.checkUrl(to!.url);
  const target: OneOffTarget = { url: url.href, secret: to!.secret, headers: checkCustomHeaders(to!.headers ?? {}) };
  message.sealed = box.seal(target, message.id);
  message.recipient = { endpoint_id: ONE_OFF_PREFIX + keyOf(message.tenant ?? null, url.origin), disabled: 0 };
}
