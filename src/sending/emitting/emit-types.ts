import type { EntityManager } from 'typeorm';

/** Maps each event type to its data. Give it to `WebhookDispatcher` to have both checked by the compiler. */
export type AnyEvents = Record<string, unknown>;

/** What `app.get(WebhookDispatcher)` infers, so it must allow every type. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- an interface does not extend Record<string, unknown>
export type EventCatalogue = Record<string, any>;

/** A destination for one event, with no endpoint registered. */
export interface OneOffTarget {
  url: string;
  secret: string;
  headers?: Record<string, string>;
}

export interface EventOptions {
  /** The event goes only to this tenant's endpoints. Without it, only to endpoints that have none. */
  tenant?: string;
  /** A second emit with this key and tenant sends nothing, and gives the first one's result. */
  idempotencyKey?: string;
  /** Events with this key and tenant reach each endpoint in the order they were emitted. */
  orderingKey?: string;
  to?: OneOffTarget;
}

export interface EmitOptions extends EventOptions {
  /** The event commits or rolls back with this manager's transaction. */
  manager?: EntityManager;
}

export type EmitManyOptions = Pick<EmitOptions, 'tenant' | 'manager'>;

export type OutgoingEvent<Events = AnyEvents> = {
  [Type in keyof Events & string]: { type: Type; data: Events[Type] };
}[keyof Events & string] &
  EventOptions;

export interface EmitResult {
  /** Sent as `webhook-id`. */
  id: string;
  /** How many endpoints it goes to. */
  deliveries: number;
}
