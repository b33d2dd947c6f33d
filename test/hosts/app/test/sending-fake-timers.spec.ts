import { Controller } from '@nestjs/common';
import { WebhookDispatcher, WebhookEndpoints, WebhookEvent, WebhookHandler, WebhooksModule } from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { randomUUID } from 'node:crypto';
import { database, withApp } from '../src/host.js';
import { connection, outbound, startCustomer } from '../src/sending-job.js';

interface FakeTimers {
  useFakeTimers(options: object): void;
  useRealTimers(): void;
}
declare const vi: FakeTimers | undefined;
declare const jest: FakeTimers;

const runner = typeof vi === 'undefined' ? jest : vi;
const source = { scheme: 'hmac', secret: 'a-shared-secret' } as const;

@Controller('relay')
class RelayController {
  constructor(private readonly dispatcher: WebhookDispatcher) {}

  @WebhookHandler('order.paid')
  relay({ type, payload }: WebhookEvent) {
    return this.dispatcher.emit(type, null, { tenant: payload.tenant });
  }
}

afterEach(() => runner.useRealTimers());

it("receives, sends and closes under the runner's fake timers", () => {
  const imports = [
    database(),
    WebhooksModule.forRoot({ sources: { relay: source }, outbound: { ...outbound, connection } }),
  ];
  return withApp('Express', { imports, controllers: [RelayController] }, async (app, url) => {
    const [customer, tenant] = [await startCustomer(), randomUUID()];
    await app.get(WebhookEndpoints).create({ url: customer.url, tenant });
    // Vitest leaves these two alone by itself. Node's streams need them.
    runner.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] });

    const request = signWebhook(source, { payload: { id: tenant, type: 'order.paid', tenant } });
    expect((await fetch(`${url}/relay`, { method: 'POST', ...request })).status).toBe(200);
    await drainWebhooks(app, { includeScheduled: true, timeout: '8s' });
    expect(customer.requests).toHaveLength(2);
  });
});
