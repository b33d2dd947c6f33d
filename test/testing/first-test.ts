import { Controller } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { TypeOrmModule } from '@nestjs/typeorm';
import { WebhookHandler, WebhookPayload, WebhooksModule } from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';

@Controller('webhooks/stripe')
class BillingController {
  readonly paidInvoices: string[] = [];

  @WebhookHandler('invoice.paid')
  paid(@WebhookPayload('data.object.id') id: string) {
    this.paidInvoices.push(id);
  }
}

it('marks an invoice as paid', async () => {
  const stripe = { scheme: 'stripe', secret: 'whsec_test' } as const;
  const database = TypeOrmModule.forRoot({ type: 'better-sqlite3', database: ':memory:' });
  const imports = [database, WebhooksModule.forRoot({ sources: { stripe } })];
  const module = await Test.createTestingModule({ imports, controllers: [BillingController] }).compile();
  const app = module.createNestApplication();
  await app.listen(0, '127.0.0.1');
  try {
    const payload = { id: 'evt_1', type: 'invoice.paid', data: { object: { id: 'in_1' } } };
    await fetch(`${await app.getUrl()}/webhooks/stripe`, { method: 'POST', ...signWebhook(stripe, { payload }) });
    await drainWebhooks(app);
    expect(app.get(BillingController).paidInvoices).toEqual(['in_1']);
  } finally {
    await app.close();
  }
});
