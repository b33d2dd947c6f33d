import { BullModule } from '@nestjs/bullmq';
import { WebhookDeliveries, WebhookDispatcher, WebhookEndpoints, WebhooksModule } from 'nestjs-hookline';
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';
import { DataSource } from 'typeorm';
import { database, type It, until, withApp } from './host.js';

const redis = new URL(process.env.REDIS_URL ?? '');
export const connection = { host: redis.hostname, port: Number(redis.port) };
export const outbound = {
  encryptionKey: Buffer.alloc(32, 'host check').toString('base64'),
  allowHttp: true,
  allowNetworks: ['127.0.0.1/32'],
};

const SET_UPS = {
  'its own connection': () => [WebhooksModule.forRoot({ outbound: { ...outbound, connection } })],
  "the app's BullModule": () => [BullModule.forRoot({ connection }), WebhooksModule.forRoot({ outbound })],
};

/** Answers 500 to the first request and 204 to the rest. */
export async function startCustomer() {
  const requests: { body: string; headers: Record<string, string> }[] = [];
  const server = createServer(async (request, response) => {
    requests.push({ body: await text(request), headers: request.headers as Record<string, string> });
    response.writeHead(requests.length === 1 ? 500 : 204).end();
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return { requests, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

export function sendingJob(it: It): void {
  for (const [name, imports] of Object.entries(SET_UPS)) {
    it(`sends and retries what standardwebhooks accepts, on ${name}`, () =>
      withApp('Express', { imports: [database(), ...imports()] }, async (app) => {
        const { url, requests } = await startCustomer();
        const [tenant, data] = [randomUUID(), { invoice: 'in_1', note: 'Größe 🧾' }];
        const { secret } = await app.get(WebhookEndpoints).create({ url, tenant, retrySchedule: ['50ms'] });
        const dispatcher = app.get(WebhookDispatcher);

        const rolledBack = app.get(DataSource).transaction(async (manager) => {
          await dispatcher.emit('invoice.voided', data, { tenant, manager });
          throw new Error('Changed our mind');
        });
        await assert.rejects(rolledBack, /Changed our mind/);
        await app.get(DataSource).transaction((manager) => dispatcher.emit('invoice.paid', data, { tenant, manager }));

        const deliveries = async () => (await app.get(WebhookDeliveries).list({ tenant })).items;
        await until(async () => (await deliveries())[0]?.status === 'succeeded');
        assert.equal((await deliveries()).length, 1);
        assert.equal(requests.length, 2);
        for (const { body, headers } of requests) {
          const message = new Webhook(secret).verify(body, headers) as { type: string; data: unknown };
          assert.equal(JSON.stringify([message.type, message.data]), JSON.stringify(['invoice.paid', data]));
        }
      }));
  }
}
