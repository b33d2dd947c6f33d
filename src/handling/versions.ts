/** A version as text that `isNewer` can compare: times become milliseconds, whatever their zone. */
export function versionText(version: string | number | bigint | Date): string {
  if (typeof version === 'object') return String(+version);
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
