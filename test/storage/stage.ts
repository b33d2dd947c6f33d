import { Controller, Module, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  ProcessedEventsRepository,
  WebhookDeliveries,
  WebhookDispatcher,
  WebhookEndpoints,
  WebhookHandler,
  WebhookMonitor,
  WebhooksModule,
  WebhookSource,
  type SourceOptions,
  type WebhookEvent,
  type WebhooksOptions,
} from 'nestjs-hookline';
import { drainWebhooks, signWebhook, type DrainOptions } from 'nestjs-hookline/testing';
import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { DataSource, type DataSourceOptions } from 'typeorm';
import { startApp, type AppOptions } from '../support/app.js';
import { createTestDatabase, databaseKind, type TestDatabase } from '../support/database.js';
import { startPartner } from '../support/partner.js';
import { dialectOf, LOOPBACK, SOURCE } from './contents.js';

export const dialect = dialectOf(databaseKind);
export const range = (count: number) => Array.from({ length: count }, (_, index) => index);
export const outboundOn = (database: TestDatabase) => ({ ...LOOPBACK, connection: database.queueConnection });

/** A controller at /hooks, for the only source. */
export function hooks(handle: (event: WebhookEvent<any>) => unknown = () => {}, types: string | string[] = '*') {
  @Controller(['hooks', 'hooks/:account'])
  @WebhookSource('shop')
  class Hooks {
    @WebhookHandler(types)
    handle(event: WebhookEvent) {
      return handle(event);
    }
  }
  return Hooks;
}

export interface InstanceOptions extends Omit<AppOptions, 'database'> {
  source?: Partial<SourceOptions>;
  /** Whether it has `outbound`. */
  sends?: boolean;
}

/** Makes databases, apps and servers, and takes them down in reverse order. */
export class Stage {
  private readonly cleanUps: (() => unknown)[] = [];

  defer(cleanUp: () => unknown) {
    this.cleanUps.unshift(cleanUp);
  }

  async clear() {
    for (const cleanUp of this.cleanUps.splice(0)) await cleanUp();
  }

  async database() {
    const database = await createTestDatabase();
    this.defer(database.drop);
    return database;
  }

  /** One that several connections can open, so a file in place of SQLite's memory. */
  async sharedDatabase() {
    const database = await this.database();
    if (database.options.database !== ':memory:') return database;
    const folder = await mkdtemp(join(tmpdir(), 'hookline-shared-'));
    this.defer(() => rm(folder, { recursive: true }));
    return Object.assign(database, { options: { type: 'better-sqlite3', database: join(folder, 'shared.db') } });
  }

  async connect({ options }: TestDatabase, more: object = {}) {
    const dataSource = await new DataSource({ ...options, ...more } as DataSourceOptions).initialize();
    this.defer(() => dataSource.destroy());
    return dataSource;
  }

  async partner() {
    const partner = await startPartner();
    this.defer(partner.close);
    return partner;
  }

  async start(database: TestDatabase, { source: changes, sends, webhooks, ...options }: InstanceOptions = {}) {
    const source = { ...SOURCE, ...changes } as SourceOptions;
    const started = await startApp({
      controllers: [hooks()],
      ...options,
      database,
      webhooks: { sources: { shop: source }, ...(sends && { outbound: outboundOn(database) }), ...webhooks },
    });
    this.defer(started.close);
    const { get, app, url } = started;
    const events = get(ProcessedEventsRepository);
    return {
      ...started,
      events,
      dispatcher: get(WebhookDispatcher),
      endpoints: get(WebhookEndpoints),
      deliveries: get(WebhookDeliveries),
      monitor: get(WebhookMonitor),
      dataSource: get(DataSource),
      drain: (how?: DrainOptions) => drainWebhooks(app, { timeout: '10s', ...how }),
      /** Gives the status of the answer. */
      async post(payload: object, { path = '/hooks', headers = {} } = {}) {
        const response = await fetch(url + path, { method: 'POST', ...signWebhook(source, { payload, headers }) });
        await response.arrayBuffer();
        return response.status;
      },
      /** The status of each event, by the provider's id. */
      statuses: async () =>
        Object.fromEntries((await events.list({ limit: 1_000 })).items.map((event) => [event.eventId, event.status])),
      find: async (eventId: string) => (await events.get((await events.list({ eventId })).items[0].id))!,
    };
  }

  /** An app with no HTTP server, on a data source that the test owns. */
  async context(dataSource: unknown, webhooks: WebhooksOptions, { imports = [], providers }: ModuleMetadata = {}) {
    @Module({ providers: [{ provide: DataSource, useValue: dataSource }], exports: [DataSource] })
    class DatabaseModule {}
    @Module({
      imports: [
        { module: DatabaseModule, global: true },
        WebhooksModule.forRoot({ sources: { shop: SOURCE }, ...webhooks }),
        ...imports,
      ],
      providers,
    })
    class WorkerModule {}
    const context = await NestFactory.createApplicationContext(WorkerModule, { logger: false, abortOnError: false });
    this.defer(() => context.close());
    return context;
  }
}

export type Instance = Awaited<ReturnType<Stage['start']>>;

/** A stage that is cleared after each test. */
export function useStage() {
  const stage = new Stage();
  afterEach(() => stage.clear());
  return stage;
}
