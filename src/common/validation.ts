import { types } from 'node:util';
import { ValidateBy, validateSync } from 'class-validator';
import { DURATION_HINT, parseDuration } from './duration.js';

/** Node's timers overflow a little past this. */
const LONGEST_TIMEOUT_MS = 24 * 86_400_000;

/** The property, when set, must pass the test. The hint completes "x must be …". */
export function Rule(test: (value: unknown) => boolean, hint: string, required = false): PropertyDecorator {
  return ValidateBy({
    name: 'rule',
    validator: {
      validate: (value: unknown) => (value === undefined && !required) || test(value),
      defaultMessage: () => `must be ${hint}`,
    },
  });
}

export function isRecord(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

export function isListOf(value: unknown, test: (item: unknown) => boolean, most: number): value is unknown[] {
  return Array.isArray(value) && value.length <= most && value.every(test);
}

export const isDuration = (value: unknown): boolean => parseDuration(value) !== undefined;
export const isSchedule = (value: unknown): boolean => isListOf(value, isDuration, 100);
export const SCHEDULE_HINT = "a list of at most 100 waits with units, such as ['30s', '5m']";
export const TIMEOUT_HINT = "a duration with a unit, such as '10s', from 1ms to 24d";

export function isTimeout(value: unknown): boolean {
  const ms = parseDuration(value) ?? 0;
  return ms > 0 && ms <= LONGEST_TIMEOUT_MS;
}

export function isCount(value: unknown, most: number): boolean {
  return Number.isInteger(value) && (value as number) >= 1 && (value as number) <= most;
}

export const DurationRule = (): PropertyDecorator => Rule(isDuration, DURATION_HINT);
export const TimeoutRule = (): PropertyDecorator => Rule(isTimeout, TIMEOUT_HINT);
export const ScheduleRule = (): PropertyDecorator => Rule(isSchedule, SCHEDULE_HINT);
export const FunctionRule = (): PropertyDecorator => Rule((value) => typeof value === 'function', 'a function');
export const BooleanRule = (): PropertyDecorator => Rule((value) => typeof value === 'boolean', 'true or false');
export const TextRule = (): PropertyDecorator =>
  Rule((value) => typeof value === 'string' && value !== '', 'a non-empty string');
export const CountRule = (most: number): PropertyDecorator =>
  Rule((value) => isCount(value, most), `a whole number from 1 to ${most}`);
export const DateRule = (): PropertyDecorator =>
  Rule((value) => types.isDate(value) && !Number.isNaN(+value), 'a valid Date');
export const OneOfRule = (allowed: readonly string[]): PropertyDecorator =>
  Rule((value) => allowed.includes(value as string), `one of ${allowed.join(', ')}`);
/** Declares a property that is checked where it is used. */
export const CheckedElsewhere = (): PropertyDecorator => Rule(() => true, '');

/** Checks `input` against a class of rules. Messages name each property and never show a value, which may be secret. */
export function assertValid(
  rules: new () => object,
  input: unknown,
  label: string,
  Failure: new (message: string) => Error,
): void {
  if (!isRecord(input)) throw new Failure(`${label} must be an object.`);
  // class-validator finds the rules through this key.
  if (Object.hasOwn(input, 'constructor')) throw new Failure(`${label}.constructor is not known: remove it.`);
  const subject = Object.setPrototypeOf({ ...input }, rules.prototype as object) as object;
  const problems = validateSync(subject, { whitelist: true, forbidNonWhitelisted: true }).map(
    ({ property, constraints }) =>
      `${label}.${property} ${constraints?.rule ?? 'is not known: check its spelling, or remove it'}.`,
  );
  if (problems.length > 0) throw new Failure(problems.join(' '));
}
