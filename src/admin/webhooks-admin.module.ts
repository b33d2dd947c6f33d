import { Inject, Module, type DynamicModule, type NestModule, type OnModuleInit } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { WebhookConfigError } from '../common/errors.js';
import { assertValid } from '../common/validation.js';
import { ProcessedEventsRepository } from '../handling/processed-events.repository.js';
import type { Runtime } from '../runtime.js';
import { WebhookDeliveries } from '../sending/deliveries/webhook-deliveries.js';
import { WebhookEndpoints } from '../sending/endpoints/webhook-endpoints.js';
import { RUNTIME } from '../webhooks.module.js';
import { createController, mountAt } from './controller.js';
import { AdminGateway } from './gateway.js';
import {
  AdminRules,
  AsyncAdminRules,
  DEFAULT_PATH,
  type AdminRequest,
  type WebhooksAdminAsyncOptions,
  type WebhooksAdminOptions,
} from './options.js';
import { watchForSlashRoutes } from './trailing-slash.js';

const OPTIONS = Symbol('WebhooksAdminOptions');
const LABEL = 'WebhooksAdminModule: options';
// Optional, so that a missing WebhooksModule gets a message that names it.
const CORE = [RUNTIME, ProcessedEventsRepository, WebhookEndpoints, WebhookDeliveries].map((token) => ({
  token,
  optional: true,
}));

/** The REST API, the operator's dashboard and the customers' portal. */
@Module({})
export class WebhooksAdminModule implements NestModule, OnModuleInit {
  private addSlashRoutes: (() => void) | undefined;

  /** @internal */
  constructor(@Inject(HttpAdapterHost) private readonly host: HttpAdapterHost) {}

  static forRoot<Request = AdminRequest>(options: WebhooksAdminOptions<Request>): DynamicModule {
    const { routeDecorators, ...rest } = { ...options };
    return WebhooksAdminModule.forRootAsync({ routeDecorators, useFactory: () => rest });
  }

  static forRootAsync<Request = AdminRequest>(setup: WebhooksAdminAsyncOptions<Request>): DynamicModule {
    assertValid(AsyncAdminRules, setup, LABEL, WebhookConfigError);
    const { imports, inject, useFactory, path = DEFAULT_PATH, routeDecorators = [] } = setup;
    const controller = createController(routeDecorators);

    function createGateway(
      options: WebhooksAdminOptions,
      host: HttpAdapterHost,
      runtime: Runtime | undefined,
      events: ProcessedEventsRepository,
      endpoints: WebhookEndpoints,
      deliveries: WebhookDeliveries,
    ): AdminGateway {
      assertValid(AdminRules, options, LABEL, WebhookConfigError);
      if (!runtime)
        throw new WebhookConfigError(
          'WebhooksAdminModule needs WebhooksModule.forRoot(). Import it in the root module.',
        );
      mountAt(controller, options.path ?? path);
      const { monitor, settings } = runtime;
      return new AdminGateway(options, { events, endpoints, deliveries, monitor, outbound: settings.outbound }, host);
    }

    return {
      module: WebhooksAdminModule,
      imports,
      controllers: [controller],
      providers: [
        { provide: OPTIONS, useFactory, inject },
        { provide: AdminGateway, useFactory: createGateway, inject: [OPTIONS, HttpAdapterHost, ...CORE] },
      ],
    };
  }

  /** Nest calls this when the HTTP adapter exists and no route does yet. */
  configure(): void {
    const adapter = this.host.httpAdapter;
    if (adapter.getType() === 'fastify') this.addSlashRoutes = watchForSlashRoutes(adapter.getInstance());
  }

  onModuleInit(): void {
    this.addSlashRoutes?.();
  }
}
