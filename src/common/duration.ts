const UNIT_MS = { ms: 1, s: 1_000, m: 60_000, h: 3_600_000, d: 86_400_000 } as const;
const LONGEST_MS = 3_650 * UNIT_MS.d;

/** A length of time with its unit: `'250ms'`, `'30s'`, `'5m'`, `'2h'` or `'45d'`. */
export type Duration = `${number}${keyof typeof UNIT_MS}` | (string & {});

export const DURATION_HINT = "a duration with a unit, such as '250ms', '30s', '5m', '2h' or '45d', up to ten years";

/** Milliseconds, or `undefined` for anything that is not a duration. */
export function parseDuration(value: unknown): number | undefined {
  const match = typeof value === 'string' ? /^(\d+(?:\.\d+)?) ?(ms|s|m|h|d)$/i.exec(value.trim()) : null;
  if (!match) return undefined;
  const ms = Math.round(Number(match[1]) * UNIT_MS[match[2]!.toLowerCase() as keyof typeof UNIT_MS]);
  return ms <= LONGEST_MS ? ms : undefined;
}

/** Milliseconds of a duration that validation has already accepted. */
export function toMs(value: Duration): number {
  const ms = parseDuration(value);
  if (ms === undefined) throw new TypeError(`Expected ${DURATION_HINT}.`);
  return ms;
}
