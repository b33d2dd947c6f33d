export const TYPE_PATTERN_HINT =
  "an event type such as 'invoice.paid', or a prefix with one trailing * such as 'invoice.*'";

export function isTypePattern(value: unknown): value is string {
  return typeof value === 'string' && value !== '' && value.length <= 255 && !/\*.|\p{Cc}/su.test(value);
}

export function isWildcard(pattern: string): boolean {
  return pattern.endsWith('*');
}

export function matchesType(pattern: string, type: string): boolean {
  return isWildcard(pattern) ? type.startsWith(pattern.slice(0, -1)) : pattern === type;
}
