import type { INestApplication } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { WebhookDeliveries, WebhookEndpoints } from 'nestjs-hookline';
import { drainWebhooks } from 'nestjs-hookline/testing';
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataSource } from 'typeorm';
import { Payment } from '../app/payment.entity.js';
import { DemoModule } from './demo.module.js';
import { Partner } from './partner.js';
import { invoicePaid, postAsStripe, stripeId } from './stripe.js';

/** Starts the billing service and plays Stripe and a partner against it. Rejects if any step goes otherwise. */
export async function runDemo({ once }: { once: boolean }): Promise<void> {
  const app = await NestFactory.create(DemoModule, { logger: ['warn', 'error', 'fatal'], abortOnError: false });
  const partner = new Partner();
  try {
    await app.listen(process.env.PORT ?? 0, '127.0.0.1');
    const url = await app.getUrl();
    // A new customer each time, since DATABASE_URL may hold an earlier run.
    const customer = stripeId('cus');

    await subscribe(app, partner, customer);
    await showReceiving(app, `${url}/webhooks/stripe`, customer);
    await showSending(app, partner, customer);
    assert.equal((await fetch(`${url}/webhooks/admin`)).status, 200);
    if (once) return;

    console.log(`\nDashboard:    ${url}/webhooks/admin\nStripe route: ${url}/webhooks/stripe\nCtrl-C stops it.`);
    await new Promise((resolve) => process.on('SIGINT', resolve).on('SIGTERM', resolve));
  } finally {
    await app.close();
    partner.close();
  }
}

async function subscribe(app: INestApplication, partner: Partner, customer: string): Promise<void> {
  const url = await partner.listen();
  const endpoint = await app.get(WebhookEndpoints).create({
    url,
    tenant: customer,
    eventTypes: ['payment.*'],
    // The default waits 30 seconds before the first retry.
    retrySchedule: ['1s', '5s'],
  });
  partner.secret = endpoint.secret;
  console.log(`A partner subscribes to payment.* at ${url}\n`);
}

async function showReceiving(app: INestApplication, route: string, customer: string): Promise<void> {
  const secret = process.env.STRIPE_WEBHOOK_SECRET ?? '';
  const event = invoicePaid(customer);

  async function step(title: string, request: Promise<number>, expectedStatus: number): Promise<void> {
    const status = await request;
    await drainWebhooks(app);
    const payments = await app.get(DataSource).manager.countBy(Payment, { customerId: customer });
    console.log(`${title.padEnd(36)} answered ${status}, payments recorded: ${payments}`);
    assert.deepEqual({ status, payments }, { status: expectedStatus, payments: 1 });
  }

  await step('Stripe sends invoice.paid', postAsStripe(route, event, secret), 200);
  await step('Stripe sends the same event again', postAsStripe(route, event, secret), 200);
  await step('Someone forges another', postAsStripe(route, invoicePaid(customer), 'whsec_guessed'), 401);
}

async function showSending(app: INestApplication, partner: Partner, customer: string): Promise<void> {
  const deliveries = app.get(WebhookDeliveries).forTenant(customer);
  const deadline = Date.now() + 20_000;
  while ((await deliveries.list({ status: 'pending' })).items.length > 0 && Date.now() < deadline) await sleep(100);

  const { items } = await deliveries.list();
  partner.answers.forEach((status, index) => {
    console.log(`${`payment.recorded, attempt ${index + 1}`.padEnd(36)} the partner answered ${status}`);
  });
  assert.deepEqual(partner.answers, [500, 204]);
  assert.deepEqual(
    items.map(({ status }) => status),
    ['succeeded'],
  );
  console.log('The delivery succeeded on its retry.');
}
