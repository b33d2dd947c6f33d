import { HttpException, type Type } from '@nestjs/common';
import {
  ApplicationConfig,
  ContextIdFactory,
  ExternalContextCreator,
  type ContextId,
  type DiscoveryService,
  ModuleRef,
  type NestContainer,
} from '@nestjs/core';
import type { EntityManager } from 'typeorm';
import { messageOf, PermanentWebhookError } from '../common/errors.js';
import type { WebhookEvent } from '../options/webhook-event.js';
import { readParameter, type ParameterMetadata } from './handler-parameters.js';
import { copyMetadata, NEST_METADATA } from './nest-metadata.js';

export type InstanceWrapper = ReturnType<DiscoveryService['getProviders']>[number];
export type Invoke = (event: WebhookEvent, manager: EntityManager | undefined) => Promise<unknown>;
type Methods = Record<string, (...parameters: unknown[]) => unknown>;

export interface HandlerHost {
  readonly wrapper: InstanceWrapper;
  readonly type: Type;
  readonly isController: boolean;
}

/** A filter could turn a handler's failure into a success, so none applies. */
const ENHANCERS = { guards: true, interceptors: true, filters: false };

/**
 * Calls a handler through Nest, with its own guards, interceptors and pipes but none of the app's global ones.
 * The injected `ExternalContextCreator` cannot leave those out, so this file reaches into its container.
 */
export function invokerFor(
  host: HandlerHost,
  method: string,
  parameters: ParameterMetadata,
  moduleRef: ModuleRef,
): Invoke {
  const { wrapper, type } = host;
  const container = Reflect.get(moduleRef, 'container') as NestContainer;
  const creator = ExternalContextCreator.fromContainer(
    Object.create(container, { applicationConfig: { value: new ApplicationConfig() } }) as NestContainer,
  );
  creator.getContextModuleKey = (): string => wrapper.host!.token;
  const applyPipes = creator.getParamValue.bind(creator);
  creator.getParamValue = (value, metadata, pipes): Promise<unknown> =>
    applyPipes(value, metadata, pipes).catch(failIfInvalid);

  // A stand-in class carries the adjusted metadata, so that the app's own class stays as it was written.
  const standIn = class extends type {};
  Object.defineProperty(standIn, 'name', { value: type.name });
  Reflect.defineMetadata(NEST_METADATA.parameters, parameters, standIn, method);
  if (host.isController) {
    // What stands on a controller's class has already seen the request, on the route.
    for (const key of [NEST_METADATA.guards, NEST_METADATA.interceptors, NEST_METADATA.pipes])
      Reflect.defineMetadata(key, [], standIn);
  }

  function bind(instance: Methods, contextId?: ContextId): Invoke {
    const call = (...values: unknown[]): unknown => instance[method]!(...values);
    Object.defineProperty(call, 'name', { value: method });
    copyMetadata((type.prototype as Methods)[method]!, call);
    const subject = Object.create(standIn.prototype as object) as Methods;
    return creator.create(
      subject,
      call,
      method,
      NEST_METADATA.parameters,
      { exchangeKeyForValue: readParameter },
      contextId,
      wrapper.id,
      ENHANCERS,
      'webhook',
    );
  }

  if (wrapper.isDependencyTreeStatic() && !wrapper.isTransient) {
    let invoke: Invoke | undefined;
    return (event, manager) => (invoke ??= bind(wrapper.instance as Methods))(event, manager);
  }
  const hostRef = hostRefOf(wrapper);
  return async (event, manager) => {
    const contextId = ContextIdFactory.create();
    moduleRef.registerRequestByContextId(event, contextId);
    return bind(await hostRef.resolve<Methods>(wrapper.token, contextId), contextId)(event, manager);
  };
}

export function hostRefOf(wrapper: InstanceWrapper): ModuleRef {
  return wrapper.host!.getProviderByKey<ModuleRef>(ModuleRef).instance;
}

/** A stored payload that a pipe calls invalid will be just as invalid on a retry. */
function failIfInvalid(error: unknown): never {
  if (!(error instanceof HttpException) || ![400, 422].includes(error.getStatus())) throw error;
  const { message = error } = Object(error.getResponse()) as { message?: unknown };
  throw new PermanentWebhookError(`The payload is invalid: ${[message].flat().map(messageOf).join('; ')}`, {
    cause: error,
  });
}
