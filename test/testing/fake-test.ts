import { Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { WebhookDispatcher } from 'nestjs-hookline';
import { FakeWebhookDispatcher } from 'nestjs-hookline/testing';

@Injectable()
class Invoices {
  constructor(private readonly webhooks: WebhookDispatcher) {}

  async pay(tenant: string, id: string) {
    await this.webhooks.emit('invoice.paid', { id }, { tenant });
  }
}

it('tells the customer', async () => {
  const fake = new FakeWebhookDispatcher();
  const providers = [Invoices, { provide: WebhookDispatcher, useValue: fake }];
  const module = await Test.createTestingModule({ providers }).compile();
  await module.get(Invoices).pay('acme', 'in_1');
  expect(fake.emitted).toMatchObject([{ type: 'invoice.paid', data: { id: 'in_1' }, tenant: 'acme' }]);
});
