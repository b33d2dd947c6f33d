import { types } from 'node:util';

/** A version as text that `isNewer` can compare: times become milliseconds, whatever their zone. */
export function versionText(version: unknown): string | null {
  if (types.isDate(version)) return versionText(+version);
  // As text, a missing time would be newer than every real one.
  if (version === undefined || version === null || version === '' || Number.isNaN(version)) return null;
  if (typeof version !== 'string' && typeof version !== 'number' && typeof version !== 'bigint')
    throw new TypeError('It must give a number, a string or a Date.');
  const time =
    typeof version === 'string' && /^\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*(Z|[+-]\d\d:?\d\d)$/i.test(version)
      ? Date.parse(version)
      : NaN;
  return String(Number.isNaN(time) ? version : time).slice(0, 255);
}

export function isNewer(version: string | null, other: string | null): boolean {
  if (version === null || other === null) return false;
  if (/^\d+$/.test(version) && /^\d+$/.test(other)) return BigInt(version) > BigInt(other);
  const difference = Number(version) - Number(other);
  return Number.isNaN(difference) ? version > other : difference > 0;
}
