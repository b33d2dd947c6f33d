// A process of its own, for what Jest cannot show: its time zone, and the handles that it is left with.
import { Controller, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  ProcessedEventsRepository,
  WebhookHandler,
  WebhooksModule,
  type WebhookEvent,
  type WebhooksOptions,
} from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { DataSource } from 'typeorm';
import { LOOPBACK, SOURCE } from '../storage/contents.js';
import { waitFor } from '../support/wait-for.js';

const options = JSON.parse(process.argv[2]);
const runs: { id: string; at: number; receivedAt: number }[] = [];

@Controller('hooks')
class Hooks {
  @WebhookHandler('*')
  async handle({ id, attempt, receivedAt }: WebhookEvent) {
    runs.push({ id, at: Date.now(), receivedAt: +receivedAt });
    if (id === 'hangs') await new Promise(() => {});
    if (id === 'waits' || (id === 'flaky' && attempt === 1)) throw new Error('Not now.');
  }
}

/** Gives what `use` gave or threw, and the sockets and timers that outlive the app and its data source. */
async function life(webhooks: WebhooksOptions, use: (root: object) => Promise<unknown>) {
  const dataSource = await new DataSource(options).initialize();
  @Module({ providers: [{ provide: DataSource, useValue: dataSource }], exports: [DataSource] })
  class DatabaseModule {}
  @Module({
    imports: [{ module: DatabaseModule, global: true }, WebhooksModule.forRoot(webhooks)],
    controllers: [Hooks],
  })
  class AppModule {}

  const result = await use(AppModule).catch((error) => error.message);
  await dataSource.destroy();
  const handles = () => process.getActiveResourcesInfo().filter((name) => /TCP|Timeout/.test(name));
  // Sockets take a moment to close. An idle pool would last ten seconds or for ever.
  await waitFor(() => handles().length === 0, { timeout: 2_000 }).catch(() => {});
  return { result, handles: handles() };
}

const quiet = { logger: false, abortOnError: false } as const;
const asWorker = (root: any) => NestFactory.createApplicationContext(root, quiet);
const asServer = async (root: any) => (await NestFactory.create(root, quiet)).init();
const sources = { shop: { ...SOURCE, retrySchedule: ['200ms', '1h'] } };

const failedStarts = [
  await life({ sources, migrate: false }, asWorker),
  await life({}, asWorker),
  await life({}, asServer),
  await life({ sources, outbound: { ...LOOPBACK, encryptionKey: 'short' } }, asWorker),
];

const closed = await life({ sources, shutdownTimeout: '50ms' }, async (root) => {
  const app = await asServer(root);
  await app.listen(0, '127.0.0.1');
  const startedAt = Date.now();
  for (const id of ['flaky', 'waits', 'hangs']) {
    const signed = signWebhook(SOURCE, { payload: { id, type: 'a' }, headers: { connection: 'close' } });
    await fetch(`${await app.getUrl()}/hooks`, { method: 'POST', ...signed });
  }
  const events = await waitFor(async () => {
    const { items } = await app.get(ProcessedEventsRepository).list();
    return items.filter(({ attemptCount }) => attemptCount === 2).length === 2 && items;
  });
  await app.close();
  return { startedAt, endedAt: Date.now(), offsetMinutes: new Date().getTimezoneOffset(), runs, events };
});

console.log(JSON.stringify({ failedStarts, closed }));
