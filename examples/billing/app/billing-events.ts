import type { Payment } from './payment.entity.js';

/** What we send to customers. Emitting another type, or other data, does not compile. */
export interface BillingEvents {
  'payment.recorded': Payment;
}
