import { Exclude, instanceToPlain, TransformationType } from 'class-transformer';
import { defaultMetadataStorage as metadata } from 'class-transformer/cjs/storage.js';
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
    const serialisesItself = hasToJson(value) && typeof type === 'function' && value instanceof type;
    const isDescribed = type !== undefined && type !== Object && !serialisesItself;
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

/** What an instance's `toJSON` gave, less what its decorators hide and with what they rename or transform. */
export function decorated(json: Fields, instance: Fields): Fields {
  const type = classOf(instance);
  const fields = fieldsOf(instance);
  const notHidden = new Set(executor.getKeys(type, json, false));
  const entries = Object.entries(json).flatMap(([key, value]): [string, unknown][] => {
    if (!(key in instance)) return [[key, value]];
    const name = metadata.findExposeMetadata(type, key)?.options.name ?? key;
    if (!Object.hasOwn(fields, name)) {
      // A getter is among the fields only when it is exposed, so its absence does not mean that it is hidden.
      const isField = Object.prototype.propertyIsEnumerable.call(instance, key);
      return !isField && notHidden.has(key) ? [[key, value]] : [];
    }
    // Where `toJSON` gives less than the field, such as a relation's id, `@Type()` must not bring the rest back.
    const isTransformed = metadata.findTransformMetadatas(type, key, TransformationType.CLASS_TO_PLAIN).length > 0;
    const isDecorated = isTransformed ? !Object.is(fields[name], instance[key]) : Object.is(value, instance[key]);
    return [[name, isDecorated ? fields[name] : value]];
  });
  return Object.fromEntries(entries);
}
