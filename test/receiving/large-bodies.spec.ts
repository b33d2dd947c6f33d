import { Controller } from '@nestjs/common';
import { WebhookHandler, WebhookSource, type WebhookEvent } from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { setTimeout as sleep } from 'node:timers/promises';
import { waitFor } from '../support/app.js';
import { event, gate, HMAC, useApps } from './rig.js';

const MIB = 2 ** 20;
const apps = useApps();

function handling(handle: (event: WebhookEvent) => unknown) {
  @Controller('hook')
  @WebhookSource('only')
  class Handlers {
    @WebhookHandler('*')
    any(received: WebhookEvent) {
      return handle(received);
    }
  }
  return [Handlers];
}

it('handles large events a few at a time, and small ones beside them', async () => {
  const { open, opened } = gate();
  const started: number[] = [];
  const controllers = handling(({ payload }) => payload.text && started.push(payload.text.length) && opened);
  const rig = await apps.start({ controllers, webhooks: { sources: { only: HMAC } } });

  for (let sent = 0; sent < 9; sent++) await rig.post('/hook', event('large', { text: 'x'.repeat(4 * MIB) }));
  await waitFor(() => expect(started.length).toBeGreaterThanOrEqual(7));
  await rig.deliver('/hook', event('small'));
  await sleep(200);
  const atOnce = started.length;
  open();
  await drainWebhooks(rig.host.app);

  expect(atOnce).toBe(7);
  expect(started).toEqual(Array(9).fill(4 * MIB));
}, 90_000);

it('gives each event of a large batch its own payload and the whole body', async () => {
  const source = { scheme: 'hubspot', secret: 'a-secret', publicUrl: 'https://app.example' } as const;
  const items = [10, MIB / 2, 20].map((size, eventId) => ({ eventId, subscriptionType: 'a', text: 'é'.repeat(size) }));
  const request = signWebhook(source, { payload: items, url: 'https://app.example/hook' });
  const seen: unknown[] = [];
  const controllers = handling(({ payload, rawBody }) => {
    seen[payload.eventId] = [payload.text === items[payload.eventId].text, rawBody.equals(Buffer.from(request.body))];
  });
  const rig = await apps.start({ controllers, webhooks: { sources: { only: source } } });

  expect((await rig.send('/hook', request)).status).toBe(200);
  await drainWebhooks(rig.host.app);

  expect(seen).toEqual(Array(3).fill([true, true]));
});
