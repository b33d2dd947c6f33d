import { Exclude, instanceToPlain, TransformationType } from 'class-transformer';
import { TransformOperationExecutor } from 'class-transformer/cjs/TransformOperationExecutor.js';
import { isRecord } from '../validation.js';

export type Fields = Record<string, unknown>;

export function hasToJson(value: unknown): value is { toJSON(key: string): unknown } {
  return typeof (value as Fields | null | undefined)?.toJSON === 'function';
}

/**
 * `instanceToPlain` for one instance, and for what it describes with `@Type()`. Let further in, it would take a Decimal
 * or an ObjectId apart instead of calling `toJSON`, and throw on a JSON column that has the key `constructor`.
 */
class OneInstance extends TransformOperationExecutor {
  override transform(
    source: unknown,
    value: unknown,
    type: unknown,
    arrayType?: unknown,
    isMap?: boolean,
    level = 0,
  ): unknown {
    const isDescribed = type !== undefined && type !== Object && !(hasToJson(value) && classOf(value) === type);
    if (level > 0 && !isDescribed) return value;
    const result = super.transform(source, value, type, arrayType, isMap, level);
    // The library skips this key, which here is data.
    const hasKey = isRecord(value) && Object.hasOwn(value, 'constructor') && isRecord(result);
    return hasKey && this.getKeys(type, value, false).includes('constructor')
      ? { ...result, constructor: value.constructor }
      : result;
  }

  /** A field that holds a function is a method, and the library would call it. */
  override getKeys(type: unknown, value: object, isMap: boolean): string[] {
    const isMethod = (key: string): boolean => typeof Object.getOwnPropertyDescriptor(value, key)?.value === 'function';
    return super.getKeys(type, value, isMap).filter((key) => !isMethod(key));
  }
}

const executor = new OneInstance(TransformationType.CLASS_TO_PLAIN, { exposeUnsetFields: true });

function classOf(instance: object): unknown {
  return (Object.getPrototypeOf(instance) as object | null)?.constructor;
}

function shallowFields(instance: object): Fields {
  return executor.transform(undefined, instance, classOf(instance)) as Fields;
}

class Probe {
  @Exclude() readonly hidden: boolean = true;
}

/** A bundler may give the app's decorators another copy of the library than the executor's, which would see none. */
const seesDecorators = !('hidden' in shallowFields(new Probe()));

/** An instance's fields after `@Exclude()`, `@Expose()`, `@Transform()` and `@Type()`. */
export const fieldsOf: (instance: object) => Fields = seesDecorators ? shallowFields : instanceToPlain;

/** What an instance's `toJSON` gave, less what its decorators hide and with what they change. Neither undoes the other. */
export function decorated(json: Fields, instance: Fields): Fields {
  const fields = fieldsOf(instance);
  const entries = Object.entries(json).flatMap(([key, value]) => {
    if (!Object.prototype.propertyIsEnumerable.call(instance, key)) return [[key, value] as const];
    if (!Object.hasOwn(fields, key)) return [];
    return [[key, Object.is(fields[key], instance[key]) ? value : fields[key]] as const];
  });
  return Object.fromEntries(entries);
}
