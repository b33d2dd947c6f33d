import {
  Global,
  Inject,
  Module,
  type DynamicModule,
  type NestModule,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleDestroy,
  type OnModuleInit,
  type Provider,
} from '@nestjs/common';
import {
  DiscoveryModule,
  DiscoveryService,
  HttpAdapterHost,
  LazyModuleLoader,
  ModuleRef,
  ModulesContainer,
} from '@nestjs/core';
import { DataSource } from 'typeorm';
import { WebhookConfigError } from './common/errors.js';
import { ProcessedEventsRepository } from './handling/processed-events.repository.js';
import { WebhookMonitor } from './monitoring/webhook-monitor.js';
import type { WebhooksAsyncOptions, WebhooksOptions } from './options/options.js';
import { Settings } from './options/settings.js';
import { Runtime } from './runtime.js';
import { WebhookDeliveries } from './sending/deliveries/webhook-deliveries.js';
import { WebhookDispatcher } from './sending/emitting/webhook-dispatcher.js';
import { WebhookEndpoints } from './sending/endpoints/webhook-endpoints.js';

const OPTIONS = Symbol('WebhooksOptions');
/** @internal */
export const RUNTIME = Symbol.for('hookline.runtime');

const SERVICES = [
  {
    provide: ProcessedEventsRepository,
    useFactory: ({ db, worker }: Runtime) => new ProcessedEventsRepository(db, worker),
  },
  { provide: WebhookMonitor, useFactory: ({ monitor }: Runtime) => monitor },
  { provide: WebhookDispatcher, useFactory: ({ sender }: Runtime) => new WebhookDispatcher(sender) },
  { provide: WebhookEndpoints, useFactory: ({ sender }: Runtime) => new WebhookEndpoints(sender) },
  { provide: WebhookDeliveries, useFactory: ({ sender }: Runtime) => new WebhookDeliveries(sender) },
].map((provider) => ({ ...provider, inject: [RUNTIME] }));

/** Global, so it starts before the app's modules and closes after them. */
@Global()
@Module({})
class WebhooksCoreModule implements NestModule, OnModuleInit, OnApplicationShutdown {
  constructor(@Inject(RUNTIME) private readonly runtime: Runtime) {}

  /** Nest calls this when the HTTP adapter exists and no route does yet. */
  configure(): Promise<void> {
    return this.runtime.prepareRoutes();
  }

  onModuleInit(): Promise<void> {
    return this.runtime.initialise();
  }

  onApplicationShutdown(): Promise<void> {
    return this.runtime.close();
  }
}

/** Import it once, in the root module. Its services can be injected anywhere. */
@Module({})
export class WebhooksModule implements OnApplicationBootstrap, OnModuleDestroy {
  /** @internal */
  constructor(
    @Inject(RUNTIME) private readonly runtime: Runtime,
    @Inject(ModulesContainer) modules: ModulesContainer,
  ) {
    // Nest orders hooks by distance from the root. Nearer than the root, the workers start last and stop first.
    ownModule(modules).distance = -1;
  }

  static forRoot(options: WebhooksOptions = {}): DynamicModule {
    return WebhooksModule.forRootAsync({ useFactory: () => options, dataSource: options.dataSource });
  }

  static forRootAsync({ imports = [], inject, useFactory, dataSource }: WebhooksAsyncOptions): DynamicModule {
    if (typeof useFactory !== 'function')
      throw new WebhookConfigError('WebhooksModule.forRootAsync() needs useFactory.');
    const core: DynamicModule = {
      module: WebhooksCoreModule,
      imports: [DiscoveryModule, ...imports],
      providers: [{ provide: OPTIONS, useFactory, inject }, runtimeProvider(dataSource), ...SERVICES],
      exports: [RUNTIME, ...SERVICES.map(({ provide }) => provide)],
    };
    return { module: WebhooksModule, imports: [core] };
  }

  onApplicationBootstrap(): void {
    this.runtime.start();
  }

  onModuleDestroy(): Promise<void> {
    return this.runtime.stop();
  }
}

function ownModule(modules: ModulesContainer): { distance: number } {
  const [own, another] = [...modules.values()].filter(({ metatype }) => metatype === WebhooksModule);
  if (another) {
    throw new WebhookConfigError(
      'WebhooksModule is imported more than once. Import WebhooksModule.forRoot() in the root module only: its services can be injected anywhere.',
    );
  }
  return own!;
}

function runtimeProvider(name = 'default'): Provider {
  // The tokens of @nestjs/typeorm, which the module does not otherwise need.
  const token = name === 'default' ? DataSource : `${name}DataSource`;
  return {
    provide: RUNTIME,
    inject: [
      OPTIONS,
      { token, optional: true },
      DiscoveryService,
      ModuleRef,
      HttpAdapterHost,
      LazyModuleLoader,
      ModulesContainer,
    ],
    useFactory: (
      options: WebhooksOptions,
      app: DataSource | undefined,
      discovery: DiscoveryService,
      moduleRef: ModuleRef,
      adapterHost: HttpAdapterHost,
      loader: LazyModuleLoader,
      modules: ModulesContainer,
    ) => {
      // Checked before anything is opened.
      ownModule(modules);
      const settings = new Settings(options);
      if ((options.dataSource ?? name) !== name)
        throw new WebhookConfigError(
          'dataSource is needed before injection. Put it beside useFactory, not in its result.',
        );
      if (!app) {
        throw new WebhookConfigError(
          `There is no TypeORM data source named '${name}'. Import TypeOrmModule.forRoot(), or give its name as the dataSource option.`,
        );
      }
      return Runtime.open(settings, app, { discovery, moduleRef, adapterHost, loader });
    },
  };
}
