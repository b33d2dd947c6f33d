import type { INestApplication } from '@nestjs/common';
import { drainWebhooks } from 'nestjs-hookline/testing';
import assert from 'node:assert/strict';
import { createHmac, randomUUID } from 'node:crypto';
import { readFileSync } from 'node:fs';
import Stripe from 'stripe';
import { DataSource } from 'typeorm';
import { type Adapter, ADAPTERS, type It, Payment, until, withApp } from './host.js';
import { receivingApp, Seen, SOURCES } from './receiving.js';

const GITHUB_EXAMPLES: { name: string; examples: object[] }[] = JSON.parse(
  readFileSync('node_modules/@octokit/webhooks-examples/api.github.com/index.json', 'utf8'),
);

export function invoicePaid(amount: unknown = 4200) {
  const object = { id: `in_${randomUUID()}`, amount_paid: amount, description: 'Größe 🧾 \u2028 "quoted"' };
  return { id: `evt_${randomUUID()}`, type: 'invoice.paid', data: { object } };
}

export const countPayments = (app: INestApplication, event: ReturnType<typeof invoicePaid>) =>
  app.get(DataSource).manager.countBy(Payment, { invoiceId: event.data.object.id });

async function post(url: string, body: string, headers: Record<string, string>): Promise<number> {
  const response = await fetch(url, {
    method: 'POST',
    body,
    headers: { 'content-type': 'application/json', ...headers },
  });
  await response.arrayBuffer();
  return response.status;
}

export function postAsStripe(url: string, payload: string, secret: string = SOURCES.stripe.secret): Promise<number> {
  const signature = Stripe.webhooks.generateTestHeaderString({ payload, secret });
  return post(`${url}/stripe`, payload, { 'stripe-signature': signature });
}

function postAsGitHub(url: string, { id, name, body }: Record<'id' | 'name' | 'body', string>): Promise<number> {
  return post(`${url}/github`, body, {
    'x-github-delivery': id,
    'x-github-event': name,
    'x-hub-signature-256': `sha256=${createHmac('sha256', SOURCES.github.secret).update(body).digest('hex')}`,
  });
}

function assertIntact(received: { rawBody: Buffer; payload: unknown } | undefined, body: string): void {
  assert.equal(received?.rawBody.toString(), body);
  assert.equal(JSON.stringify(received.payload), JSON.stringify(JSON.parse(body)));
}

export function receivingJob(it: It): void {
  for (const adapter of Object.keys(ADAPTERS) as Adapter[]) {
    it(`${adapter}: handles what the stripe SDK signs, but no forgery or invalid invoice`, () =>
      withApp(adapter, receivingApp(), async (app, url) => {
        const [genuine, forged, invalid] = [invoicePaid(), invoicePaid(), invoicePaid('a lot')];
        const body = JSON.stringify(genuine, null, 2);

        assert.equal(await postAsStripe(url, body), 200);
        assert.equal(await postAsStripe(url, JSON.stringify(forged), 'whsec_guessed'), 401);
        assert.equal(await postAsStripe(url, JSON.stringify(invalid)), 200);
        await drainWebhooks(app);

        assertIntact(app.get(Seen).events.get(genuine.id), body);
        const payments = await Promise.all([genuine, forged, invalid].map((event) => countPayments(app, event)));
        assert.equal(payments.join(), '1,0,0');
      }));

    it(`${adapter}: hands over every GitHub example intact`, () =>
      withApp(adapter, receivingApp(), async (app, url) => {
        // GitHub signs the body alone, so a random indent keeps these apart from an earlier run's.
        const indent = Array.from({ length: 10 }, () => ' \t\n\r'[Math.floor(Math.random() * 4)]).join('');
        const requests = GITHUB_EXAMPLES.flatMap(({ name, examples }) =>
          examples.map((example) => ({ id: randomUUID(), name, body: JSON.stringify(example, null, indent) })),
        );
        assert.ok(requests.length > 300);

        for (const request of requests) assert.equal(await postAsGitHub(url, request), 200);
        const { events } = app.get(Seen);
        await until(() => events.size >= requests.length);

        for (const { id, body } of requests) assertIntact(events.get(id), body);
      }));
  }

  it('gives one effect for 20 simultaneous copies over two instances', () =>
    withApp('Express', receivingApp(), (first, firstUrl) =>
      withApp('Fastify', receivingApp(), async (second, secondUrl) => {
        const event = invoicePaid();
        const urls = Array.from({ length: 20 }, (_, copy) => (copy % 2 ? firstUrl : secondUrl));

        const statuses = await Promise.all(urls.map((url) => postAsStripe(url, JSON.stringify(event))));
        await Promise.all([drainWebhooks(first), drainWebhooks(second)]);

        assert.equal([...new Set(statuses)].join(), '200');
        assert.equal(await countPayments(first, event), 1);
      }),
    ));
}
