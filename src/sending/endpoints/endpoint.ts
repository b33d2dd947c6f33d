import { parseDuration, type Duration } from '../../common/duration.js';
import { isTypePattern, TYPE_PATTERN_HINT } from '../../common/type-patterns.js';
import {
  CheckedElsewhere,
  DurationRule,
  isCount,
  isListOf,
  isSchedule,
  OneOfRule,
  Rule,
  SCHEDULE_HINT,
} from '../../common/validation.js';
import { FilterRules, type CommonFilter } from '../../database/listing.js';
import { isSecret, SECRET_HINT } from '../signing-secret.js';

export const ENDPOINT_STATUSES = ['active', 'disabled'] as const;
export type EndpointStatus = (typeof ENDPOINT_STATUSES)[number];
export const DISABLERS = ['operator', 'tenant', 'system'] as const;
export type Disabler = (typeof DISABLERS)[number];
export const DEFAULT_CONCURRENCY = 10;

/** An endpoint's stored settings. `null` means the module's default. */
export interface EndpointSettings {
  url: string;
  description: string | null;
  eventTypes: string[];
  /** The values are secret, and are never read back. */
  headerNames: string[];
  profile: string | null;
  concurrency: number;
  /** Requests a second, across all instances. */
  rateLimit: number | null;
  retrySchedule: Duration[] | null;
  timeout: Duration | null;
}

export interface WebhookEndpoint extends EndpointSettings {
  id: string;
  tenant: string | null;
  status: EndpointStatus;
  createdAt: Date;
  disabledAt: Date | null;
  disabledReason: string | null;
  /** `system` is the module itself, after failures. `null` while active, or when it was not recorded. */
  disabledBy: Disabler | null;
  /** Failed attempts since the last success. */
  failureCount: number;
  failingSince: Date | null;
}

/** A field that is left out stays as it is, and `null` puts its default back. */
export interface EndpointChanges {
  url?: string;
  description?: string | null;
  /** Types, or prefixes with a trailing `*`. Default: all. */
  eventTypes?: readonly string[] | null;
  /** Sent with each request, and encrypted at rest. They replace the earlier ones. */
  headers?: Record<string, string> | null;
  /** The name of one of `outbound.profiles`. */
  profile?: string | null;
  /** Requests at once, across all instances. Default 10. */
  concurrency?: number | null;
  /** Requests a second, across all instances. */
  rateLimit?: number | null;
  retrySchedule?: readonly Duration[] | null;
  timeout?: Duration | null;
  /** Replaces the secret at once. `rotateSecret` does so with an overlap. */
  secret?: string;
}

export interface NewEndpoint extends EndpointChanges {
  url: string;
  tenant?: string;
}

export interface RotationOptions {
  /** How long requests carry the previous secret's signature too. Default `'24h'`. */
  overlap?: Duration;
  /** To import a secret instead of having one made. */
  secret?: string;
}

/** `type` finds the endpoints that subscribe to it or, for a prefix, to any type that has it. */
export type EndpointFilter = CommonFilter<EndpointStatus>;

/** What is encrypted. `endsAt` is by the database's clock. */
export interface EndpointSecrets {
  secret: string;
  previous: { secret: string; endsAt: number }[];
  headers: Record<string, string>;
}

const LONGEST_TIMEOUT_MS = 300_000;

function NullOr(test: (value: unknown) => boolean, hint: string): PropertyDecorator {
  return Rule((value) => value === null || test(value), hint);
}

export class EndpointChangeRules {
  @CheckedElsewhere() url?: unknown;
  @NullOr((value) => typeof value === 'string' && value.length <= 1_000, 'text of at most 1,000 characters')
  description?: unknown;
  @NullOr(
    (value) => isListOf(value, isTypePattern, 500) && value.length > 0,
    `a list of 1 to 500 items, each ${TYPE_PATTERN_HINT}`,
  )
  eventTypes?: unknown;
  @CheckedElsewhere() headers?: unknown;
  @CheckedElsewhere() profile?: unknown;
  @NullOr((value) => isCount(value, 1_000), 'a whole number from 1 to 1000') concurrency?: unknown;
  @NullOr(
    (value) => typeof value === 'number' && value >= 0.001 && value <= 100_000,
    'a number of requests a second, from 0.001 to 100000',
  )
  rateLimit?: unknown;
  @NullOr(isSchedule, SCHEDULE_HINT) retrySchedule?: unknown;
  @NullOr(
    (value) => isCount(parseDuration(value), LONGEST_TIMEOUT_MS),
    "a duration with a unit, such as '10s', up to 5m",
  )
  timeout?: unknown;
  @Rule(isSecret, SECRET_HINT) secret?: unknown;
}

export class NewEndpointRules extends EndpointChangeRules {
  @CheckedElsewhere() tenant?: unknown;
}

export class RotationRules {
  @DurationRule() overlap?: unknown;
  @Rule(isSecret, SECRET_HINT) secret?: unknown;
}

export class EndpointFilterRules extends FilterRules {
  @OneOfRule(ENDPOINT_STATUSES) status?: unknown;
}
