import {
  createNoopMeter,
  metrics,
  type Attributes,
  type BatchObservableCallback,
  type Counter,
  type Histogram,
} from '@opentelemetry/api';
import type { Database } from '../database/database.js';
import type { MonitorEventName } from './monitor-events.js';
import { readBacklog } from './stats.js';
import { INSTRUMENTATION } from './tracing.js';

interface Measured {
  source?: string;
  reason?: string;
  durationMs?: number;
}

/** OpenTelemetry instruments. Types, tenants and endpoints are left out of attributes: there is no bound on them. */
export class Metrics {
  private readonly meter = metrics.getMeter(INSTRUMENTATION);
  private readonly instruments: Record<string, { count: Counter; duration: Histogram } | undefined> = {
    event: {
      count: this.meter.createCounter('webhook.events', { description: 'Received events, by outcome' }),
      duration: this.meter.createHistogram('webhook.handler.duration', { unit: 'ms' }),
    },
    delivery: {
      count: this.meter.createCounter('webhook.deliveries', { description: 'Delivery attempts, by outcome' }),
      duration: this.meter.createHistogram('webhook.delivery.duration', { unit: 'ms' }),
    },
  };
  private readonly unused = this.meter === createNoopMeter();
  private readonly backlog = this.meter.createObservableGauge('webhook.backlog', {
    description: 'Pending events and deliveries',
  });
  private readonly backlogAge = this.meter.createObservableGauge('webhook.backlog.age', { unit: 'ms' });

  private readonly observe: BatchObservableCallback = async (result) => {
    const { events, deliveries } = await readBacklog(this.db);
    for (const [direction, counts] of [
      ['in', events],
      ['out', deliveries],
    ] as const) {
      result.observe(this.backlog, counts.pending, { 'webhook.direction': direction });
      result.observe(this.backlogAge, counts.oldestDueMs, { 'webhook.direction': direction });
    }
  };

  constructor(private readonly db: Database) {}

  start(): void {
    this.meter.addBatchObservableCallback(this.observe, [this.backlog, this.backlogAge]);
  }

  record(name: MonitorEventName | 'event.duplicate', { source, reason, durationMs }: Measured): void {
    if (this.unused) return;
    const [subject, outcome] = name.split('.') as [string, string];
    const attributes: Attributes = { 'webhook.outcome': outcome };
    if (source !== undefined) attributes['webhook.source'] = source;
    if (reason !== undefined) attributes['webhook.reason'] = reason;
    this.instruments[subject]?.count.add(1, attributes);
    if (durationMs !== undefined) this.instruments[subject]?.duration.record(durationMs, attributes);
  }

  close(): void {
    this.meter.removeBatchObservableCallback(this.observe, [this.backlog, this.backlogAge]);
  }
}
