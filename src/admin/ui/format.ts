const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['min', 60_000],
  ['s', 1_000],
] as const;

export const count = (value: number): string => value.toLocaleString('en');
export const capped = (value: number, limit: number): string => `${count(value)}${value >= limit ? '+' : ''}`;
export const compact = (value: number): string => value.toLocaleString('en', { notation: 'compact' });
export const capitalised = (text: string): string => text.charAt(0).toUpperCase() + text.slice(1);

export function plural(value: number, [one, many]: readonly [string, string]): string {
  return `${count(value)} ${value === 1 ? one : many}`;
}

export function duration(ms: number): string {
  const [unit, size] = UNITS.find(([, each]) => ms >= each) ?? ['ms', 1];
  return `${Number((ms / size).toFixed(ms < size * 10 ? 1 : 0))}\u00a0${unit}`;
}

export function relative(time: string): string {
  const ahead = Date.parse(time) - Date.now();
  if (Math.abs(ahead) < 5_000) return 'just now';
  const [unit, size] = UNITS.find(([, each]) => Math.abs(ahead) >= each)!;
  const amount = `${Math.floor(Math.abs(ahead) / size)} ${unit}`;
  return ahead > 0 ? `in ${amount}` : `${amount} ago`;
}

export function exact(time: string): string {
  return new Date(time).toLocaleString(undefined, { dateStyle: 'medium', timeStyle: 'long' });
}

export const withoutScheme = (url: string): string => url.replace(/^https:\/\//, '');
