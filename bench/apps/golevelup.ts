import { StripeModule, StripeWebhookHandler } from '@golevelup/nestjs-stripe';
import { Injectable } from '@nestjs/common';
import { STRIPE_SECRET } from '../harness/workload.js';
import type { AppConfig, Contender } from './process.js';

/** Verifies and routes by type, and stores nothing. */
export function contender(_config: AppConfig, onHandled: () => void): Contender {
  @Injectable()
  class Billing {
    @StripeWebhookHandler('invoice.paid')
    paid() {
      onHandled();
    }
  }
  const webhookConfig = { stripeSecrets: { account: STRIPE_SECRET }, requestBodyProperty: 'rawBody' };
  return {
    rawBody: true,
    imports: [StripeModule.forRoot({ apiKey: 'sk_unused', webhookConfig })],
    providers: [Billing],
  };
}
