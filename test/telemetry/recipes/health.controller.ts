import { Controller, Get } from '@nestjs/common';
import { HealthCheck, HealthCheckService, HealthIndicatorService } from '@nestjs/terminus';
import { WebhookMonitor } from 'nestjs-hookline';

const LONGEST_WAIT_MS = 5 * 60_000;

@Controller('health/webhooks')
export class WebhookHealthController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly indicators: HealthIndicatorService,
    private readonly monitor: WebhookMonitor,
  ) {}

  @Get()
  @HealthCheck()
  check() {
    return this.health.check([() => this.backlog()]);
  }

  private async backlog() {
    const indicator = this.indicators.check('webhooks');
    try {
      const { events, deliveries } = await this.monitor.stats();
      const oldestDueMs = Math.max(events.oldestDueMs, deliveries.oldestDueMs);
      return oldestDueMs > LONGEST_WAIT_MS ? indicator.down({ oldestDueMs }) : indicator.up({ oldestDueMs });
    } catch {
      return indicator.down({ message: 'The database is unavailable.' });
    }
  }
}
