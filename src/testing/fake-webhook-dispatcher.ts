import { tenantOf } from '../common/tenant.js';
import { DEFAULT_PAYLOAD_LIMIT } from '../options/settings.js';
import type {
  AnyEvents,
  EmitManyOptions,
  EmitResult,
  EventCatalogue,
  OutgoingEvent,
} from '../sending/emitting/emit-types.js';
import { messagesOf } from '../sending/emitting/message.js';
import { checkEmitMany, checkTarget, WebhookDispatcher } from '../sending/emitting/webhook-dispatcher.js';
import { checkCustomHeaders } from '../sending/transport/custom-headers.js';

/** `data` is what an endpoint would get: it has been through JSON. */
export type EmittedEvent<Events = AnyEvents> = OutgoingEvent<Events> & { id: string };

/** Records events instead of sending them. It needs no database, and checks events as the real one does, except for URLs. */
export class FakeWebhookDispatcher<Events extends EventCatalogue = AnyEvents> extends WebhookDispatcher<Events> {
  /** Oldest first. Views from `forTenant` add to the same list. */
  readonly emitted: EmittedEvent<Events>[] = [];

  constructor() {
    super(undefined);
  }

  override forTenant(tenant: string): FakeWebhookDispatcher<Events> {
    return Object.assign(new FakeWebhookDispatcher<Events>(), {
      emitted: this.emitted,
      tenant: tenantOf({ tenant }, this.tenant),
    });
  }

  override async emitMany(
    events: readonly OutgoingEvent<Events>[],
    options: EmitManyOptions = {},
  ): Promise<EmitResult[]> {
    checkEmitMany(events, options);
    const messages = messagesOf(events, tenantOf(options, this.tenant), DEFAULT_PAYLOAD_LIMIT, (_message, to) => {
      checkTarget(to);
      checkCustomHeaders(to!.headers ?? {});
    });
    const checked = [...messages].map(({ id, tenant, body }, index): EmittedEvent<Events> => {
      return {
        ...events[index]!,
        id,
        ...(tenant && { tenant }),
        data: (JSON.parse(body.toString()) as { data: unknown }).data,
      };
    });
    return checked.map((event) => {
      const { idempotencyKey, tenant } = event;
      const earlier =
        idempotencyKey &&
        this.emitted.find((other) => other.idempotencyKey === idempotencyKey && other.tenant === tenant);
      if (!earlier) this.emitted.push(event);
      const { id, to } = earlier || event;
      return { id, deliveries: to ? 1 : 0 };
    });
  }

  clear(): void {
    this.emitted.length = 0;
  }
}
