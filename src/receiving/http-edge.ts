import type { Type } from '@nestjs/common';
import type { DiscoveryService, HttpAdapterHost } from '@nestjs/core';
import { WebhookConfigError } from '../common/errors.js';
import type { HandlerRegistry } from '../handling/handler-registry.js';
import type { Settings } from '../options/settings.js';
import { captureOnExpress, type ExpressApp } from './express-capture.js';
import { captureOnFastify, type FastifyApp } from './fastify-capture.js';
import type { Receiver } from './receiver.js';
import { buildRoutes } from './route-builder.js';

/** Connects the module to the app's HTTP server, when it has one. */
export class HttpEdge {
  constructor(
    private readonly settings: Settings,
    private readonly registry: HandlerRegistry,
    private readonly receiver: Receiver,
    private readonly discovery: DiscoveryService,
    private readonly adapterHost: HttpAdapterHost,
  ) {}

  beforeRoutes(): void {
    const { settings, registry } = this;
    const handlers = registry.all();
    const controllers = new Set(this.discovery.getControllers().map((wrapper) => wrapper.metatype as Type));
    const routed = [...controllers].flatMap((controller) =>
      buildRoutes(controller, registry.methodsOf(controller), settings),
    );
    for (const [source, [handler]] of handlers) {
      if (routed.some(({ name }) => name === source)) continue;
      throw new WebhookConfigError(
        `No route receives the source '${source}', so the handler ${handler!.name} can never run. ` +
          `Add a controller with @WebhookSource('${source}'), or start a worker with NestFactory.createApplicationContext().`,
      );
    }
    const adapter = this.adapterHost.httpAdapter;
    if (adapter.getType() === 'fastify') captureOnFastify(adapter.getInstance<FastifyApp>(), this.receiver, settings);
  }

  afterRoutes(): void {
    const adapter = this.adapterHost.httpAdapter as HttpAdapterHost['httpAdapter'] | undefined;
    if (adapter?.getType() === 'express')
      captureOnExpress(adapter.getInstance<ExpressApp>(), this.receiver, this.settings);
  }
}
