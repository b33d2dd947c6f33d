import type { PipeTransform, Type } from '@nestjs/common';
import type { EntityManager } from 'typeorm';
import { WebhookConfigError } from '../common/errors.js';
import type { WebhookEvent } from '../options/webhook-event.js';
import { NEST_METADATA, ParameterKind } from './nest-metadata.js';
import { isDtoClass, PayloadPipe } from './payload-pipe.js';
import { isStandardSchema, SchemaPipe } from './schema-pipe.js';

/** Nest's format: `kind:index` for built-in decorators, and a `factory` for the app's own. */
export type ParameterMetadata = Record<string, Parameter>;

interface Parameter {
  index: number;
  data?: unknown;
  pipes?: unknown[];
  factory?: unknown;
  schema?: unknown;
}

type Reader = (event: WebhookEvent, data: string | undefined, manager: EntityManager | undefined) => unknown;

const READERS: Record<number, Reader | undefined> = {
  [ParameterKind.event]: (event) => event,
  [ParameterKind.transaction]: (_event, _data, manager) => manager,
  [ParameterKind.body]: ({ payload }, path) => (path ? path.split('.').reduce(member, payload) : payload),
  [ParameterKind.headers]: ({ headers }, name) => (name ? member(headers, name.toLowerCase()) : headers),
  [ParameterKind.params]: ({ params }, name) => (name ? member(params, name) : params),
  [ParameterKind.query]: ({ query }, name) => (name ? member(query, name) : query),
  [ParameterKind.rawBody]: (event) => event.rawBody,
};

function member(value: unknown, name: string): unknown {
  return typeof value === 'object' && value !== null && Object.hasOwn(value, name)
    ? Reflect.get(value, name)
    : undefined;
}

export function readParameter(
  kind: number,
  data: unknown,
  [event, manager]: [WebhookEvent, EntityManager | undefined],
): unknown {
  return READERS[kind]!(event, data as string | undefined, manager);
}

/** A handler's parameters, with validation added, and the event for each one that has no decorator. */
export function handlerParameters(type: Type, method: string): ParameterMetadata {
  const declared = (Reflect.getMetadata(NEST_METADATA.parameters, type, method) ?? {}) as ParameterMetadata;
  const types = (Reflect.getMetadata(NEST_METADATA.parameterTypes, type.prototype as object, method) ??
    []) as unknown[];
  const parameters: ParameterMetadata = {};

  for (const [key, parameter] of Object.entries(declared)) {
    const kind = parseInt(key);
    if (!parameter.factory && !READERS[kind]) {
      throw new WebhookConfigError(
        `Parameter ${parameter.index + 1} of ${type.name}.${method} asks for the HTTP request or response, as @Req() and @Res() do, ` +
          'but a handler runs on the stored event. Use @Webhook(), @WebhookPayload(), @Headers(), @Param() or @Query(); to set the reply, use inline: true.',
      );
    }
    const validator = validatorFor(parameter, kind, types[parameter.index]);
    // Without its schema, a pipe of the app's own does not validate the schema's output a second time.
    parameters[key] = validator
      ? { ...parameter, schema: undefined, pipes: [validator, ...(parameter.pipes ?? [])] }
      : parameter;
  }

  const decorated = new Set(Object.values(declared).map((parameter) => parameter.index));
  for (let index = 0; index < Math.max(1, types.length, ...decorated); index++) {
    if (!decorated.has(index)) parameters[`${ParameterKind.event}:${index}`] = { index, pipes: [] };
  }
  return parameters;
}

/** The app's global pipes never see a handler, so what they would have validated is validated here. */
function validatorFor(parameter: Parameter, kind: number, type: unknown): PipeTransform | undefined {
  if (isStandardSchema(parameter.schema)) return new SchemaPipe(parameter.schema);
  if (!takesDto(parameter, kind) || !isDtoClass(type)) return undefined;
  // A DTO class that was made from a schema, as nestjs-zod makes them, has no decorators to go by.
  const behind = [type, Reflect.get(type, 'schema') as unknown].find(isStandardSchema);
  return behind ? new SchemaPipe(behind) : new PayloadPipe(type);
}

/** In `@Param('id', UserByIdPipe) user: User` the class is what the pipe gives, and says nothing about the request. */
function takesDto({ factory, data, pipes = [] }: Parameter, kind: number): boolean {
  if (factory) return false;
  if (kind === ParameterKind.body) return true;
  return (kind === ParameterKind.query || kind === ParameterKind.params) && !data && pipes.length === 0;
}

export function asksForTransaction(parameters: ParameterMetadata): boolean {
  return Object.keys(parameters).some((key) => key.startsWith(`${ParameterKind.transaction}:`));
}
