import {
  applyDecorators,
  Controller,
  Delete,
  Get,
  Inject,
  Patch,
  Post,
  Req,
  Res,
  VERSION_NEUTRAL,
  type Type,
} from '@nestjs/common';
import { NEST_METADATA } from '../handling/nest-metadata.js';
import { ROUTES } from './api/routes.js';
import { AdminGateway } from './gateway.js';
import type { HostRequest } from './request-input.js';
import { AlsoWithSlash } from './trailing-slash.js';

const VERBS = { GET: Get, POST: Post, PATCH: Patch, DELETE: Delete };

/** A class of its own for each import, so that an app can mount the dashboard and the portal at different paths. */
export function createController(routeDecorators: readonly MethodDecorator[]): Type {
  @Controller()
  class WebhooksAdminController {
    constructor(@Inject(AdminGateway) readonly gateway: AdminGateway) {}
  }

  type Handler = (this: WebhooksAdminController, request: HostRequest, response: unknown) => Promise<void>;
  function add(name: string, verb: MethodDecorator, handler: Handler): void {
    const { prototype } = WebhooksAdminController;
    const descriptor = { value: Object.defineProperty(handler, 'name', { value: name }), configurable: true };
    Object.defineProperty(prototype, name, descriptor);
    Reflect.defineMetadata(NEST_METADATA.parameterTypes, [Object, Object], prototype, name);
    // Pipes skip these two parameters, and asking for the response leaves interceptors nothing to wrap.
    Req()(prototype, name, 0);
    Res()(prototype, name, 1);
    const decorated = Reflect.decorate([verb, ...routeDecorators], prototype, name, descriptor);
    Reflect.defineMetadata(NEST_METADATA.swaggerExclusion, { disable: true }, decorated.value as object);
    Object.defineProperty(prototype, name, decorated);
  }

  add('page', applyDecorators(Get(), AlsoWithSlash()), function (request, response) {
    return this.gateway.page(request, response);
  });
  for (const route of ROUTES) {
    add(route.name, VERBS[route.method](`api${route.path}`), function (request, response) {
      return this.gateway.api(route, request, response);
    });
  }
  return WebhooksAdminController;
}

/** Nest reads paths after injection, so `useFactory` may give this one. */
export function mountAt(controller: Type, path: string): void {
  Controller({ path, version: VERSION_NEUTRAL })(controller);
}
