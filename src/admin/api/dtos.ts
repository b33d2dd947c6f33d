import { isISO8601 } from 'class-validator';
import { types } from 'node:util';
import { CountRule, OneOfRule, Rule } from '../../common/validation.js';
import { IdsRule } from '../../database/listing.js';
import { EVENT_STATUSES, type ProcessedEventStatus } from '../../handling/processed-event.entity.js';
import { DELIVERY_STATUSES, type DeliveryStatus } from '../../sending/deliveries/delivery.js';
import { ENDPOINT_STATUSES, type EndpointStatus } from '../../sending/endpoints/endpoint.js';
import { CHOSEN_SECRET_HINT, isChosenSecret } from '../../sending/signing-secret.js';
import { Field } from './fields.js';
import { DURATION, INTEGER, listOf, mapOf, oneOf, orNull, TEXT, TIME } from './json-schema.js';

export const RANGES = ['1h', '24h', '7d', '30d'] as const;
export type Range = (typeof RANGES)[number];

const isLine = (value: unknown): boolean => typeof value === 'string' && /^\P{Cc}{1,1000}$/u.test(value);
const Text = (description: string): PropertyDecorator =>
  Field(TEXT, description, { rule: Rule(isLine, 'one line of 1 to 1,000 characters') });

const Choice = (values: readonly string[], description: string): PropertyDecorator =>
  Field(oneOf(values), description, { rule: OneOfRule(values) });

function timeFrom(given: string): Date | undefined {
  // An unescaped + in a URL arrives as a space.
  const text = given.toUpperCase().replace(/ (?=\d\d:?\d\d$)/, '+');
  // A time with no zone would mean one thing to the caller and another to the server.
  const isExact = isISO8601(text, { strict: true }) && /^\d{4}-\d\d-\d\d([T ].+(Z|[+-]\d\d:?\d\d))?$/.test(text);
  return isExact && Number.isFinite(Date.parse(text)) ? new Date(text) : undefined;
}

const Time = (description: string): PropertyDecorator =>
  Field(TIME, description, {
    convert: (text) => timeFrom(text) ?? text,
    rule: Rule(types.isDate, "an ISO 8601 date, or a time with its zone, such as '2026-01-31T09:00:00Z'"),
  });

const Limit = (): PropertyDecorator =>
  Field({ ...INTEGER, minimum: 1, maximum: 1_000, default: 50 }, 'Items on a page.', {
    convert: Number,
    rule: CountRule(1_000),
  });
const Cursor = (): PropertyDecorator => Text('The nextCursor of the page before.');
const Secret = (description: string): PropertyDecorator =>
  Field(TEXT, description, { inPortal: { test: isChosenSecret, hint: CHOSEN_SECRET_HINT } });
const Ids = (): PropertyDecorator => Field(listOf(TEXT), 'Only these.', { rule: IdsRule() });

class Filter {
  @Text('Only this tenant.') tenant?: string;
  @Text('An event type, or a prefix with a trailing *.') type?: string;
  @Time('Stored at or after this time.') since?: Date;
  @Time('Stored before this time.') until?: Date;
}

class EventFilterDto extends Filter {
  @Choice(EVENT_STATUSES, 'A replay takes the failed ones unless told otherwise.') status?: ProcessedEventStatus;
  @Text('The name of a source.') source?: string;
}

export class EventQuery extends EventFilterDto {
  @Text("An event's id, or the provider's id for it.") search?: string;
  @Limit() limit?: number;
  @Cursor() cursor?: string;
}

export class EventReplayDto extends EventFilterDto {
  @Ids() ids?: string[];
}

export class DeliveryFilterDto extends Filter {
  @Choice(DELIVERY_STATUSES, 'A replay takes the failed ones unless told otherwise.') status?: DeliveryStatus;
  @Text('Only to this endpoint.') endpointId?: string;
  @Text('Only of this message, whose id is the webhook-id header.') messageId?: string;
}

export class DeliveryQuery extends DeliveryFilterDto {
  @Text('The id of a delivery, of its message or of its endpoint.') search?: string;
  @Limit() limit?: number;
  @Cursor() cursor?: string;
}

export class DeliveryReplayDto extends DeliveryFilterDto {
  @Ids() ids?: string[];
}

export class EndpointQuery extends Filter {
  @Choice(ENDPOINT_STATUSES, 'Only in this state.') status?: EndpointStatus;
  @Limit() limit?: number;
  @Cursor() cursor?: string;
}

/** These decide how much of the app's workers and storage an endpoint takes, and what is sent to it. */
const OPERATOR = { operatorOnly: true };

class EndpointSettingsDto {
  @Field(orNull(TEXT), 'A note for people.') description?: string | null;
  @Field(orNull(listOf(TEXT)), 'Types, or prefixes with a trailing *. Default: all.') eventTypes?: string[] | null;
  @Field(orNull(mapOf(TEXT)), 'Sent with each request, and never read back. They replace the earlier ones.')
  headers?: Record<string, string> | null;
  @Secret('A signing secret to import. It applies at once.') secret?: string;
  @Field(orNull(TEXT), 'One of outbound.profiles.', OPERATOR) profile?: string | null;
  @Field(orNull(INTEGER), 'Requests at once.', OPERATOR) concurrency?: number | null;
  @Field(orNull({ type: 'number' }), 'Requests a second.', OPERATOR) rateLimit?: number | null;
  @Field(orNull(listOf(DURATION)), 'Waits between attempts.', OPERATOR) retrySchedule?: string[] | null;
  @Field(orNull(DURATION), 'For a whole attempt.', OPERATOR) timeout?: string | null;
}

export class NewEndpointDto extends EndpointSettingsDto {
  @Field(TEXT, 'Where requests go.', { required: true }) url!: string;
  @Text("Whose events it gets. In the portal, always the viewer's.") tenant?: string;
}

export class EndpointChangesDto extends EndpointSettingsDto {
  @Field(TEXT, 'Where requests go.') url?: string;
}

export class DisableDto {
  @Text("Shown to the endpoint's owner.") reason?: string;
}

export class RotationDto {
  @Field({ ...DURATION, default: '24h' }, 'How long requests are signed with the previous secret too.')
  overlap?: string;
  @Secret('To import a secret instead of having one made.') secret?: string;
}

export class ActivityQuery {
  @Choice(RANGES, 'How far back. Default 24h.') range?: Range;
}
