import { Injectable, Logger, type OnModuleDestroy, type OnModuleInit } from '@nestjs/common';
import { WebhookMonitor } from 'nestjs-hookline';

/** Provide one for your paging service. Alerts with the same key are one incident. */
export abstract class Pager {
  abstract page(key: string, text: string): Promise<void>;
}

@Injectable()
export class WebhookAlerts implements OnModuleInit, OnModuleDestroy {
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly monitor: WebhookMonitor,
    private readonly pager: Pager,
  ) {}

  onModuleInit() {
    const { monitor, pager } = this;
    monitor.on('event.failed', (e) => pager.page(`source ${e.source}`, `Event ${e.id} failed: ${e.error}`));
    monitor.on('delivery.failed', (e) => pager.page('deliveries', `Delivery ${e.id} failed: ${e.error}`));
    monitor.on('endpoint.disabled', (e) => pager.page(`endpoint ${e.endpointId}`, e.reason));
    this.timer = setInterval(() => void this.checkBacklog().catch((error) => Logger.error(error)), 60_000);
  }

  onModuleDestroy() {
    clearInterval(this.timer);
  }

  async checkBacklog() {
    const stats = await this.monitor.stats();
    for (const side of ['events', 'deliveries'] as const) {
      const minutes = Math.floor(stats[side].oldestDueMs / 60_000);
      if (minutes >= 5) await this.pager.page(`${side} backlog`, `Webhook ${side} have waited ${minutes} minutes.`);
    }
  }
}
