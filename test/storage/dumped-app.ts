import { Controller } from '@nestjs/common';
import { PermanentWebhookError, WebhookHandler, WebhookSource, type WebhookEvent } from 'nestjs-hookline';
import { LOOPBACK, SOURCE } from './contents.js';

// The app that wrote the dumps, and that opens them again.

export const ENDPOINT_SECRET = `whsec_${Buffer.alloc(24, 9).toString('base64')}`;
export const AWKWARD_TEXT = 'Zoë 🎉 \'single\' "double" \\ \u0000 ;\n';
/** On MySQL, makes a body that is stored in parts. */
export const PADDING = 'x'.repeat(400_000);

/** The longest there is. `loadDump` keeps the rows from ageing past it. */
const FOR_EVER = '3650d';
const kept = { retention: FOR_EVER, retrySchedule: ['1h'] };

export const DUMPED_SOURCES = {
  shop: {
    ...SOURCE,
    ...kept,
    tenant: ({ payload }) => payload.tenant,
    orderingKey: ({ payload }) => payload.order,
    version: ({ payload }) => payload.version,
  },
  crm: { scheme: 'hubspot', secret: 'a secret of the CRM', publicUrl: 'https://app.example', ...kept },
} as const;

export const DUMPED_OUTBOUND = { ...LOOPBACK, ...kept, disableAfter: FOR_EVER };

export function dumpedControllers(ran: (handler: string, event: WebhookEvent<any>) => void) {
  @Controller('shop')
  @WebhookSource('shop')
  class Shop {
    @WebhookHandler('order.*')
    book(event: WebhookEvent<any>) {
      ran('book', event);
      if (event.payload.hopeless) throw new PermanentWebhookError('No such order.');
    }

    @WebhookHandler('order.*')
    mail(event: WebhookEvent<any>) {
      ran('mail', event);
      if (event.payload.flaky && event.attempt === 1) throw new Error('The mail server is busy.');
    }

    @WebhookHandler('quote', { inline: true })
    quote(event: WebhookEvent) {
      ran('quote', event);
      return { price: 42 };
    }
  }

  @Controller('crm')
  @WebhookSource('crm')
  class Crm {
    @WebhookHandler('*')
    sync(event: WebhookEvent) {
      ran('sync', event);
    }
  }
  return [Shop, Crm];
}
