import { assignMetadata, type PipeTransform, type Type } from '@nestjs/common';
import { WebhookConfigError } from '../common/errors.js';
import { isTypePattern, TYPE_PATTERN_HINT } from '../common/type-patterns.js';
import { assertValid, BooleanRule, TextRule } from '../common/validation.js';
import { NEST_METADATA, ParameterKind } from './nest-metadata.js';

const SOURCE = 'hookline:source';
const HANDLER = 'hookline:handler';

export interface WebhookHandlerOptions {
  /** Keeps the handler's progress across a rename. Default: `Class.method`. */
  name?: string;
  /** Runs before the answer, and what it returns is the response body. One for each type. */
  inline?: boolean;
}

export interface HandlerDeclaration extends WebhookHandlerOptions {
  readonly patterns: readonly string[];
}

class HandlerRules {
  @TextRule() name?: unknown;
  @BooleanRule() inline?: unknown;
}

/**
 * On a controller, gives it the source's route. On a provider, says whose events its handlers take.
 * On an ordinary route with `WebhookSignatureGuard`, says whose signature to check.
 */
export function WebhookSource(name: string): ClassDecorator & MethodDecorator {
  return (target: object, method?: string | symbol): void => Reflect.defineMetadata(SOURCE, name, target, method!);
}

/** Makes a controller's or provider's method handle these event types. A trailing `*` matches any rest. */
export function WebhookHandler(
  types: string | readonly string[],
  options: WebhookHandlerOptions = {},
): MethodDecorator {
  return (prototype, method) => {
    const label = `@WebhookHandler() on ${prototype.constructor.name}.${String(method)}`;
    const patterns = [types].flat();
    if (typeof prototype === 'function' || typeof method !== 'string') {
      throw new WebhookConfigError(`${label} needs an instance method with a name.`);
    }
    if (patterns.length === 0 || !patterns.every(isTypePattern))
      throw new WebhookConfigError(`${label} needs ${TYPE_PATTERN_HINT}.`);
    assertValid(HandlerRules, options, `${label}: options`, WebhookConfigError);
    // Kept on the class, because another decorator may replace the function.
    const earlier = Reflect.getOwnMetadata(HANDLER, prototype, method) as HandlerDeclaration | undefined;
    const declaration: HandlerDeclaration = {
      ...earlier,
      ...options,
      patterns: [...(earlier?.patterns ?? []), ...patterns],
    };
    Reflect.defineMetadata(HANDLER, declaration, prototype, method);
  };
}

/** The `WebhookEvent`. */
export function Webhook(): ParameterDecorator {
  return parameter(ParameterKind.event);
}

/** The payload, or the part at a dotted path. A DTO class is validated, and an invalid payload fails the event at once. */
export function WebhookPayload(path?: string, ...pipes: (PipeTransform | Type<PipeTransform>)[]): ParameterDecorator {
  return parameter(ParameterKind.body, path, pipes);
}

/** An `EntityManager` whose writes commit together with the "processed" mark. */
export function WebhookTransaction(): ParameterDecorator {
  return parameter(ParameterKind.transaction);
}

function parameter(
  kind: number,
  data?: string,
  pipes: (PipeTransform | Type<PipeTransform>)[] = [],
): ParameterDecorator {
  return ({ constructor }, method, index) => {
    const existing = (Reflect.getMetadata(NEST_METADATA.parameters, constructor, method!) ?? {}) as object;
    Reflect.defineMetadata(
      NEST_METADATA.parameters,
      assignMetadata(existing, kind, index, data, ...pipes),
      constructor,
      method!,
    );
  };
}

export function declaredSource(type: Type, method?: string): string | undefined {
  const onMethod =
    method === undefined
      ? undefined
      : (Reflect.getMetadata(SOURCE, type.prototype as object, method) as string | undefined);
  return onMethod ?? (Reflect.getMetadata(SOURCE, type) as string | undefined);
}

export function declaredHandler(type: Type, method: string): HandlerDeclaration | undefined {
  return Reflect.getMetadata(HANDLER, type.prototype as object, method) as HandlerDeclaration | undefined;
}
