import { Req, RequestMapping, RequestMethod, Res, type Type } from '@nestjs/common';
import { groupBy } from '../common/collections.js';
import { WebhookConfigError } from '../common/errors.js';
import { declaredHandler, declaredSource } from '../handling/decorators.js';
import { copyMetadata, NEST_METADATA } from '../handling/nest-metadata.js';
import type { Settings, Source } from '../options/settings.js';
import { exchangeOf, type HostRequest } from './exchange.js';
import { RawBodyInterceptor } from './raw-body.interceptor.js';
import {
  isForRoute,
  pathsIn,
  refuseIdleDecorators,
  takePaths,
  verbOf,
  verbsFor,
  type Verb,
} from './route-decorators.js';
import { markRoute } from './route-mark.js';
import { WebhookSignatureGuard } from './webhook-signature.guard.js';

const GENERATED = 'webhookRoute ';

export interface WantedRoute {
  readonly path: string;
  readonly verb: Verb;
  /** The verb was not named but comes with one that was, so an ordinary route may have it instead. */
  readonly isImplied: boolean;
  readonly source: Source;
  /** The handler whose `@Post()` asked for it. */
  readonly handler?: object | undefined;
}

/** What tells a route from the others of its controller. */
export function addressOf(controller: Type, { path, handler }: Pick<WantedRoute, 'path' | 'handler'>): string {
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
  const want = (verbs: readonly Verb[], route: Omit<WantedRoute, 'verb' | 'isImplied'>): void =>
    verbs.forEach((verb, index) => wanted.push({ ...route, verb, isImplied: index > 0 }));
  const ordinary = new Set<string>();
  for (const name of methodNames.filter((each) => !each.startsWith(GENERATED))) {
    const method = prototype[name]!;
    const label = `${controller.name}.${name}`;
    const source = (): Source => settings.sourceFor(declaredSource(controller, name), label);
    if (declaredHandler(controller, name)) {
      refuseIdleDecorators(method, label);
      const paths = takePaths(method);
      for (const path of paths ?? [''])
        want(verbsFor(method, source(), label), { path, source: source(), handler: paths && method });
    } else if (Reflect.hasMetadata(NEST_METADATA.path, method)) {
      markOrdinaryRoute(controller, name, source);
      for (const path of pathsIn(method, NEST_METADATA.path))
        ordinary.add(`${verbOf(method)} ${addressOf(controller, { path, handler: method })}`);
    }
  }
  const named = declaredSource(controller);
  if (named !== undefined && wanted.length === 0) {
    const source = settings.sourceFor(named, controller.name);
    if (!ordinary.has(`POST ${addressOf(controller, { path: '' })}`)) want(source.scheme.methods, { path: '', source });
  }

  for (const [key, routes] of groupBy(wanted, (route) => `${route.verb} ${addressOf(controller, route)}`)) {
    const first = routes[0]!;
    if (ordinary.has(key) && routes.every(({ isImplied }) => isImplied)) continue;
    if (ordinary.has(key) || routes.some((route) => route.source !== first.source)) {
      throw new WebhookConfigError(
        `${controller.name} has two ${first.verb} routes at '${addressOf(controller, first)}'. Give its handlers a path of their own, as with @Post('path').`,
      );
    }
    if (isFree(first)) addRoute(controller, routes, settings);
  }
  return wanted.map((route) => route.source);
}

function addRoute(controller: Type, routes: readonly WantedRoute[], settings: Settings): void {
  const { path, verb, source } = routes[0]!;
  const prototype = controller.prototype as object;
  const name = `${GENERATED}${verb} ${addressOf(controller, routes[0]!)}`;
  const mark = { source: source.name };
  const receive = async (request: HostRequest): Promise<void> => {
    const exchange = await exchangeOf(request, mark);
    return exchange?.receiver.receive(exchange);
  };
  const descriptor = { value: receive, configurable: true, writable: true };
  Object.defineProperty(prototype, name, descriptor);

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
      [...(settings.options.routeDecorators ?? []), RequestMapping({ path, method: RequestMethod[verb] })],
      prototype,
      name,
      descriptor,
    ),
  );
  markRoute(Reflect.get(prototype, name) as object, mark);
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
