import type { IncomingMessage, ServerResponse } from 'node:http';
import { RequestMethod, type Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import { NEST_METADATA } from '../handling/nest-metadata.js';
import { markOf, type RouteMark } from './route-mark.js';

export type ExpressRequest = IncomingMessage & {
  path: string;
  baseUrl?: string;
  originalUrl: string;
  hostname?: string;
  route?: object;
};
export type Middleware = (request: ExpressRequest, response: ServerResponse, next: () => void) => void;

export interface Layer {
  route?: object;
  match(path: string): unknown;
  handleRequest: Middleware;
}

/** The parts of Express 5 that capture relies on. */
export interface ExpressApp {
  router: { stack: Layer[] };
  parent?: ExpressApp;
  handle(request: ExpressRequest, response: ServerResponse, done?: unknown): void;
  on(event: 'mount', listener: (parent: ExpressApp) => void): void;
}

type Verb = Lowercase<keyof typeof RequestMethod>;
const VERBS = Object.values(RequestMethod).flatMap((name) =>
  typeof name === 'string' ? [name.toLowerCase() as Verb] : [],
);
const HOSTS = 'hookline:hosts';
const VERSION_FILTER = Symbol('hookline.version-filter');

type Handler = Middleware & { [VERSION_FILTER]?: Middleware };
type Host = string | RegExp;

export type ExpressAdapter = Record<Verb, (path: string, handler?: Handler) => unknown> & {
  applyVersionFilter(handler: Middleware, ...version: unknown[]): Handler;
  getInstance(): ExpressApp;
};

export interface ControllerRoute {
  readonly layer: Layer;
  /** Absent on an ordinary route. */
  readonly mark: RouteMark | undefined;
  takes(request: ExpressRequest, path: string): boolean;
}

/**
 * Notes the controllers' routes as Nest hands them to its adapter. Further down, monitoring agents have wrapped the
 * functions, and nothing tells a webhook route from another. The result stops that, and gives the routes in order.
 */
export function noteRoutes(adapter: ExpressAdapter): () => ControllerRoute[] {
  const routes: ControllerRoute[] = [];
  const verbs = VERBS.filter((verb) => verb in adapter);
  const originals = Object.fromEntries([...verbs, 'applyVersionFilter' as const].map((name) => [name, adapter[name]]));
  for (const verb of verbs) {
    const register = adapter[verb].bind(adapter);
    adapter[verb] = (...parameters): unknown => {
      const result = register(...parameters);
      const [, handler] = parameters;
      if (typeof handler === 'function' && Reflect.hasMetadata(NEST_METADATA.path, handler))
        routes.push(describe(verb.toUpperCase(), adapter.getInstance().router.stack.at(-1)!, handler));
      return result;
    };
  }
  const filter = adapter.applyVersionFilter.bind(adapter);
  // A second filter, around nothing, answers whether a request has the route's version.
  adapter.applyVersionFilter = (handler, ...version): Handler =>
    Object.assign(filter(handler, ...version), { [VERSION_FILTER]: filter(() => undefined, ...version) });
  return () => {
    Object.assign(adapter, originals);
    return routes;
  };
}

/** Nest gives the adapter a method's metadata but not its controller's, so this copies the hosts to the methods. */
export function noteHosts(controllers: Iterable<Type>): void {
  const scanner = new MetadataScanner();
  const hostsByMethod = new Map<object, (Host | undefined)[]>();
  for (const controller of controllers) {
    const hosts = [Reflect.getMetadata(NEST_METADATA.host, controller) as Host | Host[] | undefined].flat();
    for (const name of scanner.getAllMethodNames(controller.prototype as object)) {
      const method = Reflect.get(controller.prototype as object, name) as object;
      hostsByMethod.set(method, [...(hostsByMethod.get(method) ?? []), ...hosts]);
    }
  }
  for (const [method, hosts] of hostsByMethod) {
    if (hosts.every(Boolean)) Reflect.defineMetadata(HOSTS, hosts, method);
    else Reflect.deleteMetadata(HOSTS, method);
  }
}

function describe(verb: string, layer: Layer, handler: Handler): ControllerRoute {
  const hosts = Reflect.getMetadata(HOSTS, handler) as Host[] | undefined;
  // Nest's host patterns have the syntax of Express's paths.
  const HostLayer = layer.constructor as new (paths: Host[], options: object, handle: () => void) => Layer;
  const hostLayer = hosts && new HostLayer(hosts.map(withoutState), { end: true }, () => undefined);
  const hasVersion = (request: ExpressRequest): boolean => {
    let isPassedOn = false;
    handler[VERSION_FILTER]?.(request, undefined as never, () => (isPassedOn = true));
    return !isPassedOn;
  };
  return {
    layer,
    mark: markOf(handler),
    takes: (request, path) =>
      (verb === request.method || verb === 'ALL') &&
      Boolean(layer.match(path)) &&
      (!hostLayer || Boolean(hostLayer.match(request.hostname ?? ''))) &&
      hasVersion(request),
  };
}

/** A global pattern would go on from where its last match ended. */
function withoutState(host: Host): Host {
  return typeof host === 'string' ? host : new RegExp(host, host.flags.replace(/[gy]/g, ''));
}
