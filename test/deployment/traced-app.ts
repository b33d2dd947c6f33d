// A process of its own, because Jest's module loader keeps OpenTelemetry from patching the drivers.
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { trace } from '@opentelemetry/api';
import type { InMemorySpanExporter } from '@opentelemetry/sdk-trace-base';
import { ProcessedEventsRepository, WebhookHandler, WebhooksModule, WebhookTransaction } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataSource, type EntityManager } from 'typeorm';
import { LOOPBACK, SOURCE } from '../storage/contents.js';
import { waitFor } from '../support/wait-for.js';

const { options, connection } = JSON.parse(process.argv[2]);
// Without Redis the queue is on PostgreSQL, so its commands are instrumented too.
const bullmq = createRequire(import.meta.url)('bullmq');
if (connection.connectionString) bullmq.setDefaultBackendFactory(bullmq.createPostgresBackend);
const exporter: InMemorySpanExporter = (globalThis as any).spanExporter;
const dataSource = await new DataSource(options).initialize();

/** The spans that end during `work`, each with the name of its trace's root. */
async function spansOf(work: () => Promise<unknown>) {
  exporter.reset();
  await work();
  const spans = exporter.getFinishedSpans();
  return spans.map(({ name, attributes }, index) => ({
    text: attributes['db.query.text'] ?? attributes['db.statement'] ?? name,
    root: spans.find(
      (each) => !each.parentSpanContext && each.spanContext().traceId === spans[index].spanContext().traceId,
    )?.name,
  }));
}

@Controller('hooks')
class Hooks {
  @WebhookHandler('*')
  async handle(@WebhookTransaction() manager: EntityManager) {
    await manager.query('SELECT 1 AS in_transaction');
  }

  @WebhookHandler('a')
  async handleBeside() {
    await dataSource.query('SELECT 1 AS beside');
  }
}

@Module({ providers: [{ provide: DataSource, useValue: dataSource }], exports: [DataSource] })
class DatabaseModule {}

@Module({
  imports: [
    { module: DatabaseModule, global: true },
    WebhooksModule.forRoot({ sources: { shop: SOURCE }, outbound: { ...LOOPBACK, connection } }),
  ],
  controllers: [Hooks],
})
class AppModule {}

const starting = NestFactory.create(AppModule, { logger: false, abortOnError: false });
// Long enough for every poller's first run, and the second of the quick ones.
const idle = await spansOf(() => starting.then((app) => app.listen(0, '127.0.0.1')).then(() => sleep(2_500)));
const app = await starting;
const events = app.get(ProcessedEventsRepository);

const handled = await spansOf(async () => {
  await fetch(`${await app.getUrl()}/hooks`, {
    method: 'POST',
    ...signWebhook(SOURCE, { payload: { id: 'e1', type: 'a' } }),
  });
  await waitFor(async () => (await events.list({ status: 'processed' })).items.length === 1);
});
const called = await spansOf(() =>
  trace.getTracer('app').startActiveSpan('caller', (span) => events.list().finally(() => span.end())),
);
const closing = await spansOf(() => app.close());
await dataSource.destroy();
console.log(JSON.stringify({ idle, handled, called, closing }));
