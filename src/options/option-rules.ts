import {
  BooleanRule,
  CheckedElsewhere,
  CountRule,
  DurationRule,
  FunctionRule,
  isDuration,
  isListOf,
  isRecord,
  isTimeout,
  Rule,
  ScheduleRule,
  TextRule,
  TimeoutRule,
} from '../common/validation.js';
import { isSchemaName, SCHEMA_HINT } from '../database/dialects/index.js';

const MIB = 1024 * 1024;
const isFunction = (value: unknown): boolean => typeof value === 'function';

function isPublicUrl(value: unknown): boolean {
  return typeof value === 'string' && /^https?:\/\/[^?#\s]+$/i.test(value) && URL.canParse(value);
}

function isProfile(value: unknown): boolean {
  return isRecord(value) && isFunction(value.headers) && (value.body === undefined || isFunction(value.body));
}

export class ModuleRules {
  @Rule(isRecord, 'an object with one entry for each source') sources?: unknown;
  @Rule(isRecord, 'an object') outbound?: unknown;
  @TextRule() dataSource?: unknown;
  @Rule(isSchemaName, SCHEMA_HINT) schema?: unknown;
  @BooleanRule() migrate?: unknown;
  @BooleanRule() worker?: unknown;
  @Rule((value) => isTimeout(value) || /^0m?s$/.test(String(value)), "a duration with a unit, such as '20s'")
  shutdownTimeout?: unknown;
  @Rule(
    (value) => isRecord(value) && isFunction(value.run) && isFunction(value.current),
    'an object with the functions run and current',
  )
  transactions?: unknown;
  @FunctionRule() around?: unknown;
  @Rule((value) => isListOf(value, isFunction, 100), 'a list of decorators, such as [Public()]')
  routeDecorators?: unknown;
}

export class SourceRules {
  @CheckedElsewhere() scheme?: unknown;
  @FunctionRule() resolve?: unknown;
  @Rule((value) => value === false || isDuration(value), "a duration with a unit, such as '5m', or false")
  tolerance?: unknown;
  @Rule(isPublicUrl, "a URL without a query, such as 'https://api.example.com'") publicUrl?: unknown;
  @FunctionRule() eventId?: unknown;
  @FunctionRule() eventType?: unknown;
  @FunctionRule() tenant?: unknown;
  @FunctionRule() accept?: unknown;
  @FunctionRule() orderingKey?: unknown;
  @FunctionRule() version?: unknown;
  @CountRule(128 * MIB) bodyLimit?: unknown;
  @ScheduleRule() retrySchedule?: unknown;
  @TimeoutRule() handlerTimeout?: unknown;
  @CountRule(10_000) concurrency?: unknown;
  @DurationRule() retention?: unknown;
}

export class OutboundRules {
  @CheckedElsewhere() encryptionKey?: unknown;
  @Rule(isRecord, "a BullMQ connection, such as { host: 'localhost', port: 6379 }") connection?: unknown;
  @ScheduleRule() retrySchedule?: unknown;
  @TimeoutRule() timeout?: unknown;
  @DurationRule() disableAfter?: unknown;
  @DurationRule() maxRetryAfter?: unknown;
  @DurationRule() retention?: unknown;
  @CountRule(16 * MIB) payloadLimit?: unknown;
  @Rule(
    (value) => isRecord(value) && Object.values(value).every(isProfile),
    'an object of { body?, headers } functions',
  )
  profiles?: unknown;
  @BooleanRule() allowHttp?: unknown;
  @Rule(
    (value) => isListOf(value, (range) => typeof range === 'string', 1_000),
    "a list of CIDR ranges, such as ['10.2.0.0/16']",
  )
  allowNetworks?: unknown;
  @TextRule() proxy?: unknown;
  @Rule(isRecord, 'an object with ca, cert and key') tls?: unknown;
}
