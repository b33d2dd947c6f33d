import type { PipeTransform, Type } from '@nestjs/common';
import { plainToInstance } from 'class-transformer';
import { validate, type ValidationError } from 'class-validator';
import { PermanentWebhookError } from '../common/errors.js';
import { isRecord } from '../common/validation.js';
import { escapeReservedKeys, restoreReservedKeys } from './reserved-keys.js';

const BUILT_IN_TYPES = ['Object', 'String', 'Number', 'Boolean', 'BigInt', 'Array', 'Buffer', 'Date', 'Function'];

export function isDtoClass(type: unknown): type is Type<object> {
  return typeof type === 'function' && !BUILT_IN_TYPES.includes(type.name);
}

/** Validates a payload against a DTO. Providers add fields at any time, so unknown ones pass. */
export class PayloadPipe implements PipeTransform {
  constructor(private readonly dto: Type<object>) {}

  async transform(value: unknown): Promise<object> {
    if (!isRecord(value))
      throw new PermanentWebhookError(`The payload is no valid ${this.dto.name}: there is no object at that path.`);
    const { escaped, hadAny } = escapeReservedKeys(value);
    const instance = plainToInstance(this.dto, escaped);
    const problems = (await validate(instance, { forbidUnknownValues: false })).flatMap((error) => describe(error, ''));
    if (problems.length > 0)
      throw new PermanentWebhookError(`The payload is no valid ${this.dto.name}: ${problems.join('; ')}.`);
    if (hadAny) restoreReservedKeys(instance);
    return instance;
  }
}

function describe({ property, constraints = {}, children = [] }: ValidationError, path: string): string[] {
  return [
    ...Object.values(constraints).map((message) => path + message),
    ...children.flatMap((child) => describe(child, `${path}${property}.`)),
  ];
}
