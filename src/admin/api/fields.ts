import { WebhookInputError } from '../../common/errors.js';
import { assertValid, CheckedElsewhere, isRecord } from '../../common/validation.js';
import type { Viewer } from '../access.js';
import { Refusal } from '../refusal.js';
import type { Schema } from './json-schema.js';

const FIELDS = 'hookline:fields';

export type Dto<Input = object> = new () => Input;

export interface FieldOptions {
  /** Left out when the service that takes the value checks it. */
  readonly rule?: PropertyDecorator;
  /** Turns what a URL or JSON can carry into what the rule checks. */
  readonly convert?: (text: string) => unknown;
  readonly required?: boolean;
  readonly operatorOnly?: boolean;
  /** A stricter rule for tenants. The hint completes "x must be …". */
  readonly inPortal?: { test(value: unknown): boolean; hint: string };
}

export interface FieldSpec extends FieldOptions {
  readonly schema: Schema;
  readonly description: string;
}

/** Declares a DTO's property once, for both class-validator and the OpenAPI description. */
export function Field(schema: Schema, description: string, options: FieldOptions = {}): PropertyDecorator {
  return (prototype, name) => {
    const dto = prototype.constructor as Dto;
    Reflect.defineMetadata(FIELDS, new Map(fieldsOf(dto)).set(String(name), { schema, description, ...options }), dto);
    (options.rule ?? CheckedElsewhere())(prototype, name);
  };
}

export function fieldsOf(dto: Dto | undefined): ReadonlyMap<string, FieldSpec> {
  return (dto && (Reflect.getMetadata(FIELDS, dto) as Map<string, FieldSpec> | undefined)) ?? new Map();
}

/** Checks a query or a body, and that this viewer may send it. Only the keys that were given are in the result. */
export function inputFrom(dto: Dto | undefined, given: unknown, label: string, { tenant }: Viewer): object {
  if (!isRecord(given)) throw new Refusal(400, `The ${label} must be a JSON object.`);
  const fields = fieldsOf(dto);
  const input: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(given)) {
    const field = fields.get(name);
    if (!field) {
      const known = [...fields.keys()].join(', ') || 'nothing';
      throw new Refusal(400, `${label}.${name.slice(0, 100)} is not known. This route's ${label} takes ${known}.`);
    }
    if (tenant !== null && field.operatorOnly)
      throw new Refusal(403, `Only an operator can set ${name}. Leave it out.`);
    if (tenant !== null && name === 'tenant' && value !== tenant) throw new Refusal(404, 'There is no such tenant.');
    if (tenant !== null && field.inPortal?.test(value) === false)
      throw new Refusal(400, `${label}.${name} must be ${field.inPortal.hint}.`);
    input[name] = field.convert && typeof value === 'string' ? field.convert(value) : value;
  }
  if (dto) assertValid(dto, input, label, WebhookInputError);
  return input;
}
