import type { Type } from '@nestjs/common';
import { ModulesContainer, type DiscoveryService, type HttpAdapterHost } from '@nestjs/core';
import { WebhookConfigError } from '../common/errors.js';
import { declaredHandler } from '../handling/decorators.js';
import type { HandlerRegistry } from '../handling/handler-registry.js';
import { hostRefOf, type InstanceWrapper } from '../handling/nest-invoker.js';
import { NEST_METADATA } from '../handling/nest-metadata.js';
import type { Settings, Source } from '../options/settings.js';
import { ExpressCapture } from './express-capture.js';
import { noteHosts, noteRoutes, type ExpressAdapter } from './express-routes.js';
import { captureOnFastify, type FastifyAdapter } from './fastify-capture.js';
import type { Receiver } from './receiver.js';
import { addressOf, buildRoutes, generatedRoutes, type WantedRoute } from './route-builder.js';
import { pathsIn, refuseIdleDecorators } from './route-decorators.js';

/** Connects the module to the app's HTTP server, when it has one. */
export class HttpEdge {
  private readonly controllers: ReadonlyMap<Type, InstanceWrapper>;
  private finishCapture: (() => void) | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly registry: HandlerRegistry,
    private readonly receiver: Receiver,
    private readonly discovery: DiscoveryService,
    private readonly adapterHost: HttpAdapterHost,
  ) {
    this.controllers = new Map(discovery.getControllers().map((wrapper) => [wrapper.metatype as Type, wrapper]));
    // Swagger and a middleware's forRoutes(Controller) read the routes before `beforeRoutes` is called.
    for (const controller of this.controllers.keys()) {
      try {
        buildRoutes(controller, registry.methodsOf(controller), settings);
      } catch (error) {
        // `beforeRoutes` throws it again, when there is an app to close. A worker without HTTP has no use for routes.
        if (!(error instanceof WebhookConfigError)) throw error;
      }
    }
  }

  async beforeRoutes(): Promise<void> {
    const handlers = this.registry.all();
    this.checkHandlersOfProviders();
    const routed = this.buildSharedRoutes();
    for (const [source, [handler]] of handlers) {
      if (routed.some(({ name }) => name === source)) continue;
      throw new WebhookConfigError(
        `No route receives the source '${source}', so the handler ${handler!.name} can never run. ` +
          `Add a controller with @WebhookSource('${source}'), or start a worker with NestFactory.createApplicationContext().`,
      );
    }
    for (const wrapper of this.controllers.values()) await createEnhancers(wrapper);
    const adapter = this.adapterHost.httpAdapter;
    if (adapter.getType() === 'fastify')
      this.finishCapture = captureOnFastify(adapter as unknown as FastifyAdapter, this.receiver, this.settings);
    if (adapter.getType() === 'express')
      this.finishCapture = this.captureOnExpress(adapter as unknown as ExpressAdapter);
  }

  afterRoutes(): void {
    this.finishCapture?.();
  }

  private captureOnExpress(adapter: ExpressAdapter): () => void {
    noteHosts(this.controllers.keys());
    const routes = noteRoutes(adapter);
    return () => new ExpressCapture(routes(), this.receiver, this.settings).attach(adapter.getInstance());
  }

  /** Nest ignores route decorators outside a controller, and says nothing. */
  private checkHandlersOfProviders(): void {
    for (const { metatype, isNotMetatype } of this.discovery.getProviders()) {
      const type = metatype as Type;
      if (isNotMetatype || Reflect.hasMetadata(NEST_METADATA.path, type)) continue;
      for (const name of this.registry.methodsOf(type).filter((each) => declaredHandler(type, each))) {
        const handler = Reflect.get(type.prototype as object, name) as object;
        refuseIdleDecorators(handler, `${type.name}.${name}`);
        if (!Reflect.hasMetadata(NEST_METADATA.path, handler)) continue;
        throw new WebhookConfigError(
          `The handler ${type.name}.${name} names a route, but ${type.name} is a provider. Remove the route's decorator, or make the class a controller.`,
        );
      }
    }
  }

  /** Controllers of one source may share a path: the first gets the route. Gives the sources that have one. */
  private buildSharedRoutes(): Source[] {
    const owners = new Map<string, { controller: Type; source: Source }>();
    return [...this.controllers].flatMap(([controller, wrapper]) =>
      buildRoutes(controller, this.registry.methodsOf(controller), this.settings, (route) => {
        const address = `${route.verb} ${fullAddress(wrapper, route)}`;
        const owner = owners.get(address);
        if (!owner) owners.set(address, { controller, source: route.source });
        else if (owner.source !== route.source) {
          throw new WebhookConfigError(
            `${owner.controller.name} and ${controller.name} receive different sources at one path. Give each a path of its own.`,
          );
        }
        return !owner;
      }),
    );
  }
}

function fullAddress(wrapper: InstanceWrapper, route: WantedRoute): string {
  const controller = wrapper.metatype as Type;
  const { applicationId } = hostRefOf(wrapper).get(ModulesContainer, { strict: false });
  const prefix = Reflect.getMetadata(NEST_METADATA.modulePath + applicationId, wrapper.host!.metatype) as
    string | undefined;
  const paths = pathsIn(controller, NEST_METADATA.path).map((base) => [prefix, base, route.path].join('/'));
  const path = paths.map((each) => each.split('/').filter(Boolean).join('/')).join();
  return `${String(Reflect.getMetadata(NEST_METADATA.host, controller))} ${addressOf(controller, { ...route, path })}`;
}

/** Nest looks for guards and the like before the generated routes exist, and would skip a class that it has not met. */
async function createEnhancers(wrapper: InstanceWrapper): Promise<void> {
  const controller = wrapper.metatype as Type;
  for (const name of generatedRoutes(controller)) {
    const route = Reflect.get(controller.prototype as object, name) as object;
    for (const key of [NEST_METADATA.guards, NEST_METADATA.interceptors, NEST_METADATA.filters]) {
      const used = Reflect.getMetadata(key, route) as unknown[] | undefined;
      if (!used) continue;
      const instances = used.map(async (each) =>
        typeof each === 'function' ? hostRefOf(wrapper).create<unknown>(each as Type) : each,
      );
      Reflect.defineMetadata(key, await Promise.all(instances), route);
    }
  }
}
