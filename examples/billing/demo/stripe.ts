import { randomBytes } from 'node:crypto';
import Stripe from 'stripe';

export const stripeId = (prefix: string): string => `${prefix}_${randomBytes(7).toString('hex')}`;

export function invoicePaid(customer: string): { id: string; type: string; data: object } {
  const invoice = { id: stripeId('in'), object: 'invoice', customer, amount_paid: 4200, currency: 'eur' };
  return { id: stripeId('evt'), type: 'invoice.paid', data: { object: invoice } };
}

/** Posts an event as Stripe would, signed by its SDK, and gives the status of the answer. */
export async function postAsStripe(url: string, event: object, secret: string): Promise<number> {
  const payload = JSON.stringify(event, null, 2);
  const signature = Stripe.webhooks.generateTestHeaderString({ payload, secret });
  const headers = { 'content-type': 'application/json', 'stripe-signature': signature };
  const response = await fetch(url, { method: 'POST', headers, body: payload });
  await response.body?.cancel();
  return response.status;
}
