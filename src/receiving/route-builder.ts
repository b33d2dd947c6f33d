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

export interface WantedRoute {
  readonly path: string;
  readonly source: Source;
  /** The handler whose `@Post()` asked for it. */
  readonly handler?: object;
}

/** What tells a route from the others of its controller. */
export function addressOf(controller: Type, { path, handler }: Omit<WantedRoute, 'source'>): string {
  const version: unknown =
    (handler && Reflect.getMetadata(NEST_METADATA.version, handler)) ??
    Reflect.getMetadata(NEST_METADATA.version, controller);
  return version === undefined ? `/${path}` : `/${path} (version ${[version].flat().map(String).join()})`;
}

export function generatedRoutes(controller: Type): string[] {
  return Object.getOwnPropertyNames(controller.prototype).filter((name) => name.startsWith(GENERATED));
}

/**
 * Gives a controller its webhook routes, before Nest reads them, and returns the sources that they serve.
 * A class outlives an app in tests, so each call starts by undoing the last.
 * `isFree` says whether another controller has left a route to this one.
 */
export function buildRoutes(
  controller: Type,
  methodNames: readonly string[],
  settings: Settings,
  isFree: (route: WantedRoute) => boolean = () => true,
): Source[] {
  const prototype = controller.prototype as Record<string, object>;
  for (const name of generatedRoutes(controller)) Reflect.deleteProperty(prototype, name);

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
      markOrdinaryRoute(controller, name, source);
      if (Reflect.getMetadata(NEST_METADATA.method, method) === RequestMethod.POST)
        ordinaryPosts.push(
          ...pathsIn(method, NEST_METADATA.path).map((path) => addressOf(controller, { path, handler: method })),
        );
    }
  }
  const named = declaredSource(controller);
  if (named !== undefined && wanted.length === 0) {
    const source = settings.sourceFor(named, controller.name);
    if (!ordinaryPosts.includes(addressOf(controller, { path: '' }))) wanted.push({ path: '', source });
  }

  for (const [address, routes] of groupBy(wanted, (route) => addressOf(controller, route))) {
    if (ordinaryPosts.includes(address) || routes.some((route) => route.source !== routes[0]!.source)) {
      throw new WebhookConfigError(
        `${controller.name} has two POST routes at '${address}'. Give its handlers a path of their own with @Post('path').`,
      );
    }
    if (!isFree(routes[0]!)) continue;
    for (const verb of routes[0]!.source.scheme.methods) addRoute(controller, verb, routes, settings);
  }
  return wanted.map((route) => route.source);
}

function addRoute(controller: Type, verb: 'POST' | 'GET', routes: readonly WantedRoute[], settings: Settings): void {
  const { path, source } = routes[0]!;
  const prototype = controller.prototype as object;
  const name = `${GENERATED}${verb} ${addressOf(controller, routes[0]!)}`;
  const receive = (request: HostRequest): Promise<void> => {
    const exchange = exchangeOf(request, source.name);
    return exchange.receiver.receive(exchange);
  };
  const descriptor = { value: receive, configurable: true, writable: true };
  Object.defineProperty(prototype, name, descriptor);

  // Marks such as @Public() and @Version() beside a handler's @Post() are meant for its route.
  const isForRoute = (key: unknown): boolean =>
    key === NEST_METADATA.version || !/^(__.*__|method|hookline:.*)$/.test(String(key));
  for (const { handler } of routes) if (handler) copyMetadata(handler, receive, isForRoute);
  Reflect.defineMetadata(NEST_METADATA.parameters, {}, controller, name);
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

function markOrdinaryRoute(controller: Type, name: string, source: () => Source): void {
  const method = Reflect.get(controller.prototype as object, name) as object;
  const uses = (key: string, enhancer: Type): boolean =>
    [controller, method]
      .flatMap((target) => (Reflect.getMetadata(key, target) ?? []) as object[])
      .some(
        (used) => used === enhancer || used instanceof enhancer || Object.prototype.isPrototypeOf.call(enhancer, used),
      );
  const verifies = uses(NEST_METADATA.guards, WebhookSignatureGuard);
  const parses = uses(NEST_METADATA.interceptors, RawBodyInterceptor);
  if (!verifies && !parses) return;
  markRoute(ownMethod(controller, name), { source: verifies ? source().name : undefined, guardAlone: !parses });
}

/** Controllers that inherit one route would share its mark, and so check each other's signatures. */
function ownMethod(controller: Type, name: string): object {
  const prototype = controller.prototype as Record<string, (...parameters: unknown[]) => unknown>;
  const inherited = prototype[name]!;
  if (Object.hasOwn(prototype, name)) return inherited;
  function own(this: unknown, ...parameters: unknown[]): unknown {
    return inherited.apply(this, parameters);
  }
  Object.defineProperty(own, 'name', { value: name });
  copyMetadata(inherited, own);
  Object.defineProperty(prototype, name, { value: own, configurable: true, writable: true });
  return own;
}

/** Moves the path of a handler's `@Post()` out of Nest's sight: the request goes to a generated route instead. */
function takePaths(handler: object): string[] | undefined {
  if (Reflect.hasMetadata(NEST_METADATA.path, handler)) {
    Reflect.defineMetadata(OWN_PATH, Reflect.getMetadata(NEST_METADATA.path, handler), handler);
    Reflect.deleteMetadata(NEST_METADATA.path, handler);
  }
  return Reflect.hasMetadata(OWN_PATH, handler) ? pathsIn(handler, OWN_PATH) : undefined;
}

export function pathsIn(method: object, key: string): string[] {
  return [Reflect.getMetadata(key, method) as string | string[]].flat().map((path) => path.replace(/^\/+|\/+$/g, ''));
}
