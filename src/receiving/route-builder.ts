import { Get, Post, Req, RequestMethod, Res, type Type } from '@nestjs/common';
import { groupBy } from '../common/collections.js';
import { WebhookConfigError } from '../common/errors.js';
import { declaredHandler, declaredSource } from '../handling/decorators.js';
import { copyMetadata, NEST_METADATA } from '../handling/nest-metadata.js';
import type { Settings, Source } from '../options/settings.js';
import { exchangeOf, type HostRequest } from './exchange.js';
import { RawBodyInterceptor } from './raw-body.interceptor.js';
import { markRoute } from './route-mark.js';
import { WebhookSignatureGuard } from './webhook-signature.guard.js';

const GENERATED = 'webhookRoute ';
const OWN_PATH = 'hookline:path';

interface WantedRoute {
  readonly path: string;
  readonly source: Source;
  /** The handler whose `@Post()` asked for it. */
  readonly handler?: object;
}

/**
 * Gives a controller its webhook routes, before Nest reads them, and returns the sources that they serve.
 * A class outlives an app in tests, so each call starts by undoing the last.
 */
export function buildRoutes(controller: Type, methodNames: readonly string[], settings: Settings): Source[] {
  const prototype = controller.prototype as Record<string, object>;
  for (const name of Object.getOwnPropertyNames(prototype))
    if (name.startsWith(GENERATED)) Reflect.deleteProperty(prototype, name);

  const wanted: WantedRoute[] = [];
  const ordinaryPosts: string[] = [];
  for (const name of methodNames.filter((each) => !each.startsWith(GENERATED))) {
    const method = prototype[name]!;
    const source = (): Source => settings.sourceFor(declaredSource(controller, name), `${controller.name}.${name}`);
    if (declaredHandler(controller, name)) {
      const paths = takePaths(method);
      wanted.push(
        ...(paths?.map((path) => ({ path, source: source(), handler: method })) ?? [{ path: '', source: source() }]),
      );
    } else if (Reflect.hasMetadata(NEST_METADATA.path, method)) {
      markOrdinaryRoute(controller, method, source);
      if (Reflect.getMetadata(NEST_METADATA.method, method) === RequestMethod.POST)
        ordinaryPosts.push(...pathsIn(method, NEST_METADATA.path));
    }
  }
  const named = declaredSource(controller);
  if (named !== undefined && wanted.length === 0) {
    const source = settings.sourceFor(named, controller.name);
    if (!ordinaryPosts.includes('')) wanted.push({ path: '', source });
  }

  for (const [path, routes] of groupBy(wanted, (route) => route.path)) {
    if (ordinaryPosts.includes(path) || routes.some((route) => route.source !== routes[0]!.source)) {
      throw new WebhookConfigError(
        `${controller.name} has two POST routes at '/${path}'. Give its handlers a path of their own with @Post('path').`,
      );
    }
    for (const verb of routes[0]!.source.scheme.methods) addRoute(prototype, verb, routes, settings);
  }
  return wanted.map((route) => route.source);
}

function addRoute(prototype: object, verb: 'POST' | 'GET', routes: readonly WantedRoute[], settings: Settings): void {
  const { path, source } = routes[0]!;
  const name = `${GENERATED}${verb} /${path}`;
  const receive = (request: HostRequest): Promise<void> => {
    const exchange = exchangeOf(request);
    return exchange.receiver.receive(exchange);
  };
  const descriptor = { value: receive, configurable: true, writable: true };
  Object.defineProperty(prototype, name, descriptor);

  // Marks such as @Public() and @Version() beside a handler's @Post() are meant for its route.
  const isForRoute = (key: unknown): boolean =>
    key === NEST_METADATA.version || !/^(__.*__|method|hookline:.*)$/.test(String(key));
  for (const { handler } of routes) if (handler) copyMetadata(handler, receive, isForRoute);
  Reflect.defineMetadata(NEST_METADATA.parameters, {}, prototype.constructor, name);
  Reflect.defineMetadata(NEST_METADATA.parameterTypes, [Object, Object], prototype, name);
  Reflect.defineMetadata(NEST_METADATA.swaggerExclusion, { disable: true }, receive);
  Req()(prototype, name, 0);
  // Asking for the response tells Nest that the route answers by itself.
  Res()(prototype, name, 1);
  Object.defineProperty(
    prototype,
    name,
    Reflect.decorate(
      [...(settings.options.routeDecorators ?? []), (verb === 'POST' ? Post : Get)(path)],
      prototype,
      name,
      descriptor,
    ),
  );
  markRoute(Reflect.get(prototype, name) as object, { source: source.name });
}

function markOrdinaryRoute(controller: Type, method: object, source: () => Source): void {
  const uses = (key: string, enhancer: Type): boolean =>
    [controller, method]
      .flatMap((target) => (Reflect.getMetadata(key, target) ?? []) as object[])
      .some(
        (used) => used === enhancer || used instanceof enhancer || Object.prototype.isPrototypeOf.call(enhancer, used),
      );
  if (uses(NEST_METADATA.guards, WebhookSignatureGuard)) markRoute(method, { source: source().name });
  else if (uses(NEST_METADATA.interceptors, RawBodyInterceptor)) markRoute(method, { source: undefined });
}

/** Moves the path of a handler's `@Post()` out of Nest's sight: the request goes to a generated route instead. */
function takePaths(handler: object): string[] | undefined {
  if (Reflect.hasMetadata(NEST_METADATA.path, handler)) {
    Reflect.defineMetadata(OWN_PATH, Reflect.getMetadata(NEST_METADATA.path, handler), handler);
    Reflect.deleteMetadata(NEST_METADATA.path, handler);
  }
  return Reflect.hasMetadata(OWN_PATH, handler) ? pathsIn(handler, OWN_PATH) : undefined;
}

function pathsIn(method: object, key: string): string[] {
  return [Reflect.getMetadata(key, method) as string | string[]].flat().map((path) => path.replace(/^\/+|\/+$/g, ''));
}
