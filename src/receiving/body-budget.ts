import { WebhookRejection } from '../schemes/rejection.js';

const BUDGET_BYTES = 64 * 1024 * 1024;
const WAIT_MS = 8_000;

/** Bounds the memory of large bodies. One that does not fit is left unread, in the sender's socket, until it does. */
export class BodyBudget {
  private reserved = 0;
  private readonly waiting = new Set<{ bytes: number; admit(): void }>();

  reserve(bytes: number): Promise<void> {
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => {
        this.waiting.delete(waiter);
        reject(new WebhookRejection('unavailable', 'Too many large bodies are being received at once.'));
      }, WAIT_MS);
      const waiter = {
        bytes,
        admit: (): void => {
          clearTimeout(timer);
          resolve();
        },
      };
      this.waiting.add(waiter);
      this.admitWaiting();
    });
  }

  release(bytes: number): void {
    this.reserved -= bytes;
    this.admitWaiting();
  }

  private admitWaiting(): void {
    for (const waiter of this.waiting) {
      if (this.reserved > 0 && this.reserved + waiter.bytes > BUDGET_BYTES) continue;
      this.waiting.delete(waiter);
      this.reserved += waiter.bytes;
      waiter.admit();
    }
  }
}
