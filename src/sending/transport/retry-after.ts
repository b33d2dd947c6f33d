const SECONDS = /^\d+(\.\d+)?$/;
/** `Date.parse` finds a date in nearly anything, so the text must start with a weekday as HTTP dates do. */
const HTTP_DATE = /^(mon|tue|wed|thu|fri|sat|sun).*\d\d:\d\d:\d\d/i;
const ZONED = /(gmt|utc|[+-]\d{4})$/i;

/** The wait that a `Retry-After` value asks for, in milliseconds, or `undefined` for junk. */
export function parseRetryAfter(value: string, now: number): number | undefined {
  const text = value.trim();
  if (SECONDS.test(text)) return Math.min(Math.round(Number(text) * 1_000), Number.MAX_SAFE_INTEGER);
  if (text.length > 64 || !HTTP_DATE.test(text)) return undefined;
  const time = Date.parse(ZONED.test(text) ? text : `${text} GMT`);
  return Number.isNaN(time) ? undefined : Math.max(0, time - now);
}
