import type { PipeTransform } from '@nestjs/common';
import { PermanentWebhookError } from '../common/errors.js';

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[];
}

interface Result {
  readonly value?: unknown;
  readonly issues?: readonly Issue[];
}

/** What Zod, Valibot, ArkType and others have in common. See standardschema.dev. */
export interface StandardSchema {
  readonly '~standard': { validate(value: unknown): Result | Promise<Result> };
}

export function isStandardSchema(value: unknown): value is StandardSchema {
  return '~standard' in Object(value);
}

/** Validates a parameter against its schema, and gives the schema's output. */
export class SchemaPipe implements PipeTransform {
  constructor(private readonly schema: StandardSchema) {}

  async transform(input: unknown): Promise<unknown> {
    const { value, issues } = await this.schema['~standard'].validate(input);
    if (issues) throw new PermanentWebhookError(`The payload is invalid: ${issues.map(describe).join('; ')}`);
    return value;
  }
}

function describe({ message, path = [] }: Issue): string {
  const names = path.map((step) => String(typeof step === 'object' ? step.key : step));
  return names.length === 0 ? message : `${names.join('.')}: ${message}`;
}
