import { hash, randomFillSync } from 'node:crypto';

/** A fixed-length stand-in for its parts, so that collation, case and length can never merge two values. */
export function keyOf(...parts: readonly (string | null)[]): string {
  return hash('sha256', JSON.stringify(parts), 'base64url').slice(0, 32);
}

const MOST_REMEMBERED = 1_000;
const remembered = new Map<string, string>();

/** `keyOf` for a value that keeps coming back, such as a type. */
export function keyOfCommon(value: string): string {
  let key = remembered.get(value);
  if (key !== undefined) return key;
  if (remembered.size === MOST_REMEMBERED) remembered.clear();
  key = keyOf(value);
  if (value.length <= 255) remembered.set(value, key);
  return key;
}

const RANDOM_BYTES = 10;
const entropy = Buffer.alloc(RANDOM_BYTES * 256);
let used = entropy.length;

/** Time first, so that new rows land together in an index; then 80 random bits. */
export function newId(prefix: string): string {
  if (used === entropy.length) {
    randomFillSync(entropy);
    used = 0;
  }
  return `${prefix}_${Date.now().toString(36).padStart(9, '0')}${entropy.toString('hex', used, (used += RANDOM_BYTES))}`;
}

export function isId(prefix: string, value: unknown): value is string {
  return typeof value === 'string' && value.startsWith(`${prefix}_`) && /^[a-z]+_[0-9a-z]{29}$/.test(value);
}

/** The row number in the id of an event or a delivery, or `undefined` when it holds none. */
export function seqOf(id: unknown): number | undefined {
  return typeof id === 'string' && /^[1-9]\d{0,14}$/.test(id) ? Number(id) : undefined;
}
