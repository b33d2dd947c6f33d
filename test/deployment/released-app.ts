// One app, built once on the released sources and once on today's. It uses only what the release documents.
import { Controller, Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  WebhookDispatcher,
  WebhookEndpoints,
  WebhookHandler,
  WebhooksModule,
  WebhookTransaction,
  WebhookPayload,
} from 'nestjs-hookline';
import { DataSource, type EntityManager } from 'typeorm';
import { LOOPBACK } from '../storage/contents.js';

const { version, options, connection, secret, worker, subscriber } = JSON.parse(process.argv[2]);
const dataSource = await new DataSource(options).initialize();

@Controller('hooks')
class Hooks {
  constructor(@Inject(WebhookDispatcher) private readonly dispatcher: WebhookDispatcher) {}

  @WebhookHandler('order.paid')
  async paid(@WebhookTransaction() manager: EntityManager, @WebhookPayload('id') id: string) {
    await manager.query(`INSERT INTO effects VALUES ('${id}', '${version}')`);
    await this.dispatcher.emit('order.booked', id, { manager });
  }
}

@Module({ providers: [{ provide: DataSource, useValue: dataSource }], exports: [DataSource] })
class DatabaseModule {}

@Module({
  imports: [
    { module: DatabaseModule, global: true },
    WebhooksModule.forRoot({
      worker,
      sources: { shop: { scheme: 'standard-webhooks', secret, retrySchedule: [] } },
      outbound: { ...LOOPBACK, connection, retrySchedule: [] },
    }),
  ],
  controllers: [Hooks],
})
class AppModule {}

const app = await NestFactory.create(AppModule, { logger: ['warn', 'error'] });
await app.listen(0, '127.0.0.1');
if (subscriber) await app.get(WebhookEndpoints).create({ url: subscriber, secret });
process.once('disconnect', () => void app.close().then(() => dataSource.destroy()));
process.send!(await app.getUrl());
