// Sends one event, closes while its request is open, and must then exit by itself.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { once } from 'node:events';
import { WebhookDispatcher, WebhooksModule } from '../../src/index.ts';

const { database, outbound, tenant } = JSON.parse(process.argv[2]);
class App {}
Module({ imports: [TypeOrmModule.forRoot(database), WebhooksModule.forRoot({ outbound })] })(App);

const app = await NestFactory.createApplicationContext(App, { logger: ['error'] });
await app.get(WebhookDispatcher).emit('a', 'before', { tenant });
process.send('emitted');
await once(process, 'message');
const closed = app.close();
process.disconnect();
await closed;
