import { Controller } from '@nestjs/common';
import { WebhookHandler } from 'nestjs-hookline';
import { drainWebhooks } from 'nestjs-hookline/testing';
import { event, HMAC, useApps } from './rig.js';

const apps = useApps();

@Controller('hooks')
class Hooks {
  @WebhookHandler('broken') broken() {
    throw new Error('The ledger is closed.');
  }
}

it.each([
  ["a handler's first failure", 'broken', /handler failed.*The ledger is closed/],
  ['a type with no handler', 'invoice.payed', /has no handler.*invoice\.payed/],
])('logs %s, a few times in a flood', async (_what, type, line) => {
  const sources = { shop: { ...HMAC, retrySchedule: ['1h'] } };
  const rig = await apps.start({ controllers: [Hooks], webhooks: { sources } });
  await Promise.all(Array.from({ length: 30 }, () => rig.post('/hooks', event(type))));
  await drainWebhooks(rig.host.app);
  expect(rig.host.logs.filter(({ level, message }) => level === 'warn' && line.test(message))).toHaveLength(5);
});

it('names resolve when it throws', async () => {
  const resolve = () => Promise.reject(new Error('The vault is sealed.'));
  const rig = await apps.start({ controllers: [Hooks], webhooks: { sources: { shop: { scheme: 'hmac', resolve } } } });
  expect((await rig.post('/hooks', event('broken'))).status).toBe(503);
  expect(rig.host.logs.map(({ message }) => message).join()).toContain(
    'sources.shop.resolve failed: The vault is sealed.',
  );
});
