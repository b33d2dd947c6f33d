import { Controller, Injectable, type ModuleMetadata } from '@nestjs/common';
import { IsInt, IsString } from 'class-validator';
import {
  Webhook,
  type WebhookEvent,
  WebhookHandler,
  WebhookPayload,
  WebhookSource,
  WebhooksModule,
  WebhookTransaction,
} from 'nestjs-hookline';
import { EntityManager } from 'typeorm';
import { database, Payment } from './host.js';

export const SOURCES = {
  stripe: { scheme: 'stripe', secret: 'whsec_host_check' },
  github: { scheme: 'github', secret: 'host check' },
} as const;

@Injectable()
export class Seen {
  readonly events = new Map<string, WebhookEvent>();
}

class InvoiceDto {
  @IsString()
  id!: string;

  @IsInt()
  amount_paid!: number;
}

@Controller('stripe')
@WebhookSource('stripe')
class StripeController {
  constructor(private readonly seen: Seen) {}

  @WebhookHandler('invoice.paid')
  async paid(
    @WebhookPayload('data.object') invoice: InvoiceDto,
    @WebhookTransaction() manager: EntityManager,
    @Webhook() event: WebhookEvent,
  ): Promise<void> {
    await manager.insert(Payment, { invoiceId: invoice.id });
    this.seen.events.set(event.id, event);
  }
}

@Controller('github')
@WebhookSource('github')
class GitHubController {
  constructor(private readonly seen: Seen) {}

  @WebhookHandler('*')
  any(event: WebhookEvent): void {
    this.seen.events.set(event.id, event);
  }
}

export const receivingApp = (): ModuleMetadata => ({
  imports: [database(), WebhooksModule.forRoot({ sources: SOURCES })],
  controllers: [StripeController, GitHubController],
  providers: [Seen],
});
