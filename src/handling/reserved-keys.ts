// class-transformer and class-validator take data keys such as `constructor` and `toString` for JavaScript's own: they
// crash on them or drop them. So those keys are escaped before a payload is converted, and restored afterwards.

const ESCAPE = '\0';

/** A copy of parsed JSON without reserved keys, and whether it had any. */
export function escapeReservedKeys(json: unknown): { escaped: unknown; hadAny: boolean } {
  let hadAny = false;
  const copy = (value: unknown): unknown => {
    if (typeof value !== 'object' || value === null) return value;
    if (Array.isArray(value)) return value.map(copy);
    if (Object.getPrototypeOf(Object.getPrototypeOf(value) ?? Object.prototype) !== null) return value;
    const result: Record<string, unknown> = {};
    for (const [key, member] of Object.entries(value)) {
      const isReserved = key in Object.prototype || key.startsWith(ESCAPE);
      hadAny ||= isReserved;
      result[isReserved ? ESCAPE + key : key] = copy(member);
    }
    return result;
  };
  return { escaped: copy(json), hadAny };
}

/** Undoes `escapeReservedKeys` in place, in whatever the copy was converted to. */
export function restoreReservedKeys(value: unknown, seen = new Set<object>()): void {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value) || seen.has(value)) return;
  seen.add(value);
  const members: [unknown, unknown][] =
    value instanceof Map || value instanceof Set ? [...value.entries()] : Object.entries(value);
  for (const [, member] of members) restoreReservedKeys(member, seen);
  if (value instanceof Set) return;

  const escaped = members.filter(
    (entry): entry is [string, unknown] => typeof entry[0] === 'string' && entry[0].startsWith(ESCAPE),
  );
  for (const [key] of escaped) {
    if (value instanceof Map) value.delete(key);
    else Reflect.deleteProperty(value, key);
  }
  for (const [key, member] of escaped) {
    if (value instanceof Map) value.set(key.slice(1), member);
    // Defined and not assigned, so that `__proto__` stays data.
    else
      Object.defineProperty(value, key.slice(1), {
        value: member,
        enumerable: true,
        writable: true,
        configurable: true,
      });
  }
}
