// A whole app that sends one burst to many endpoints and callbacks, and answers the test's questions about it.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';
import { WebhookDeliveries, WebhookDispatcher, WebhookEndpoints, WebhooksModule } from '../../src/index.ts';

const { database, outbound } = JSON.parse(process.argv[2]);
class App {}
Module({ imports: [TypeOrmModule.forRoot(database), WebhooksModule.forRoot({ outbound })] })(App);

const errors = [];
const logger = { log() {}, warn() {}, error: (entry) => errors.push(String(entry)) };
const app = await NestFactory.createApplicationContext(App, { logger, abortOnError: false });

const calls = {
  async emit(urls, events) {
    for (const url of urls) await app.get(WebhookEndpoints).create({ url });
    await app.get(WebhookDispatcher).emitMany(events);
  },
  errors: () => errors,
  countFreeDescriptors() {
    const files = [];
    try {
      for (;;) files.push(openSync(devNull));
    } catch {
      files.forEach((file) => closeSync(file));
      return files.length;
    }
  },
  async deliveries(filter) {
    const all = [];
    let cursor;
    do {
      const page = await app.get(WebhookDeliveries).list({ ...filter, limit: 1_000, cursor });
      all.push(...page.items.map(({ status, attemptCount }) => `${status} after ${attemptCount}`));
      cursor = page.nextCursor;
    } while (cursor);
    return all;
  },
};

process.on('message', async ({ name, args }) => process.send({ result: await calls[name](...args) }));
process.on('disconnect', () => process.exit());
process.send({});
