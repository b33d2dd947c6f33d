export type Schema = Readonly<Record<string, unknown>>;

export const TEXT: Schema = { type: 'string' };
export const INTEGER: Schema = { type: 'integer' };
export const FLAG: Schema = { type: 'boolean' };
export const TIME: Schema = { type: 'string', format: 'date-time' };
export const DURATION: Schema = { type: 'string', examples: ['30s'] };
export const ANYTHING: Schema = {};

export const oneOf = (values: readonly string[]): Schema => ({ type: 'string', enum: values });
export const listOf = (items: Schema): Schema => ({ type: 'array', items });
export const mapOf = (values: Schema): Schema => ({ type: 'object', additionalProperties: values });
export const orNull = (schema: Schema): Schema => ({
  ...schema,
  type: [schema.type, 'null'],
  ...(Array.isArray(schema.enum) && { enum: [...schema.enum, null] }),
});

/** The compiler holds the properties to those of `Shape`, so the description cannot drift from the type. */
export function objectOf<Shape>(properties: Record<keyof Shape, Schema>, title?: string): Schema {
  return { title, type: 'object', properties, required: Object.keys(properties) };
}
