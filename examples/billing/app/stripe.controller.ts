import { Controller } from '@nestjs/common';
import { WebhookDispatcher, WebhookHandler, WebhookPayload, WebhookSource, WebhookTransaction } from 'nestjs-hookline';
import { EntityManager } from 'typeorm';
import type { BillingEvents } from './billing-events.js';
import { InvoiceDto } from './invoice.dto.js';
import { Payment } from './payment.entity.js';

@Controller('webhooks/stripe')
@WebhookSource('stripe')
export class StripeController {
  constructor(private readonly dispatcher: WebhookDispatcher<BillingEvents>) {}

  /** The payment, the outgoing event and the "processed" mark commit together, or not at all. */
  @WebhookHandler('invoice.paid')
  async recordPayment(
    @WebhookPayload('data.object') invoice: InvoiceDto,
    @WebhookTransaction() manager: EntityManager,
  ): Promise<void> {
    const payment = await manager.save(Payment, {
      invoiceId: invoice.id,
      customerId: invoice.customer,
      amount: invoice.amount_paid,
      currency: invoice.currency,
    });
    await this.dispatcher.emit('payment.recorded', payment, { tenant: invoice.customer, manager });
  }
}
