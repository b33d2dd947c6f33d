import type { DiscoveryService, HttpAdapterHost, LazyModuleLoader, ModuleRef } from '@nestjs/core';
import type { DataSource } from 'typeorm';
import { Database } from './database/database.js';
import { registerSources } from './handling/event-writes.js';
import { HandlerRegistry } from './handling/handler-registry.js';
import { InboxWorker } from './handling/inbox-worker.js';
import { Inbox } from './handling/inbox.js';
import { JobRunner } from './handling/job-runner.js';
import { eventEntities } from './handling/processed-event.entity.js';
import { Revival } from './handling/revival.js';
import { Housekeeping } from './housekeeping.js';
import { WebhookMonitor } from './monitoring/webhook-monitor.js';
import type { Settings } from './options/settings.js';
import { HttpEdge } from './receiving/http-edge.js';
import { Receiver } from './receiving/receiver.js';
import type { Sender } from './sending/sender.js';

export interface NestParts {
  readonly discovery: DiscoveryService;
  readonly moduleRef: ModuleRef;
  readonly adapterHost: HttpAdapterHost;
  readonly loader: LazyModuleLoader;
}

/** Builds the module's parts, and starts and stops them in order. */
export class Runtime {
  readonly runner: JobRunner;
  readonly worker: InboxWorker;
  readonly revival: Revival;
  started = false;
  private readonly edge: HttpEdge;
  private readonly registry: HandlerRegistry;
  private readonly housekeeping: Housekeeping;
  private stopped: Promise<void> | undefined;
  private closed: Promise<void> | undefined;

  private constructor(
    readonly settings: Settings,
    readonly db: Database,
    readonly monitor: WebhookMonitor,
    readonly sender: Sender | undefined,
    private readonly nest: NestParts,
  ) {
    this.registry = new HandlerRegistry(settings, nest.discovery, nest.moduleRef);
    this.runner = new JobRunner(db, settings, this.registry, monitor);
    this.worker = new InboxWorker(db, settings, this.runner, monitor);
    const receiver = new Receiver(new Inbox(db, this.registry, this.runner, this.worker, monitor), monitor);
    this.edge = new HttpEdge(settings, this.registry, receiver, nest.discovery, nest.adapterHost);
    this.revival = new Revival(db, this.registry);
    this.housekeeping = new Housekeeping(db, settings, monitor, this.revival, this.worker, sender);
  }

  /** When this resolves the tables are ready, so other providers may use the services while they start. */
  static async open(settings: Settings, app: DataSource, nest: NestParts): Promise<Runtime> {
    const { schema, migrate = true, transactions } = settings.options;
    const db = await Database.open(app, { schema, entities: eventEntities });
    const monitor = new WebhookMonitor(db);
    try {
      // An app that only receives never loads the HTTP client.
      const sender =
        settings.outbound &&
        new (await import('./sending/sender.js')).Sender(db, settings.outbound, transactions, monitor);
      await (migrate ? db.migrate() : db.assertMigrated());
      await sender?.checkKeys();
      await registerSources(db, [...settings.sources.values()], settings.worker);
      return new Runtime(settings, db, monitor, sender, nest);
    } catch (error) {
      await db.close();
      throw error;
    }
  }

  prepareRoutes(): Promise<void> {
    return this.closingOnFailure(() => this.edge.beforeRoutes());
  }

  initialise(): Promise<void> {
    return this.closingOnFailure(async () => {
      this.registry.all();
      this.edge.afterRoutes();
      await this.sender?.openQueue(this.nest.loader);
    });
  }

  start(): void {
    this.started = true;
    this.monitor.metrics.start();
    this.housekeeping.start();
    if (!this.settings.worker) return;
    this.worker.start();
    this.sender?.start();
  }

  /** Ends the workers. Requests that are still open go on being stored, and `emit` goes on working. */
  stop(): Promise<void> {
    const { shutdownTimeoutMs } = this.settings;
    return (this.stopped ??= Promise.all([
      this.worker.stop(shutdownTimeoutMs),
      this.sender?.stop(shutdownTimeoutMs),
      this.housekeeping.stop(),
    ]).then(() => undefined));
  }

  close(): Promise<void> {
    return (this.closed ??= this.stop().then(async () => {
      this.runner.close();
      this.monitor.metrics.close();
      await Promise.all([this.sender?.close(), this.housekeeping.close().then(() => this.db.close())]);
    }));
  }

  /** Nest runs no shutdown hooks after a failed start, and may not even give the caller an app to close. */
  private async closingOnFailure(step: () => unknown): Promise<void> {
    try {
      await step();
    } catch (error) {
      await this.close();
      throw error;
    }
  }
}
