import { detached } from '../common/detached.js';
import { WebhookInputError } from '../common/errors.js';
import type { Database } from '../database/database.js';
import { Activity } from './activity.js';
import { Metrics } from './metrics.js';
import type { MonitorEventName, WebhookMonitorEvents } from './monitor-events.js';
import { readStats, type WebhookStats } from './stats.js';
import { WebhookLog } from './webhook-log.js';

type Listener = (notice: never) => unknown;

/** Counts for health checks, and events for alerts. */
export class WebhookMonitor {
  /** @internal */
  readonly log = new WebhookLog();
  /** @internal */
  readonly activity: Activity;
  /** @internal */
  readonly metrics: Metrics;
  private readonly listeners: Record<MonitorEventName, readonly Listener[]> = {
    'event.received': [],
    'event.rejected': [],
    'event.processed': [],
    'event.ignored': [],
    'event.retrying': [],
    'event.failed': [],
    'delivery.succeeded': [],
    'delivery.retrying': [],
    'delivery.failed': [],
    'endpoint.failing': [],
    'endpoint.recovered': [],
    'endpoint.disabled': [],
    'admin.action': [],
  };

  /** @internal */
  constructor(private readonly db: Database) {
    this.activity = new Activity(db);
    this.metrics = new Metrics(db);
  }

  /** Counts by status across all instances, and the age of the oldest due work. */
  stats(): Promise<WebhookStats> {
    return readStats(this.db);
  }

  /** Gives a function that removes the listener. A listener that throws is logged, and harms nothing. */
  on<Name extends MonitorEventName>(name: Name, listener: (notice: WebhookMonitorEvents[Name]) => unknown): () => void {
    const { listeners } = this;
    if (!Object.hasOwn(listeners, name) || typeof listener !== 'function')
      throw new WebhookInputError(`on() takes one of ${Object.keys(listeners).join(', ')}, and a function.`);
    // A function of its own, so that removing it leaves another use of the same listener alone.
    const added: Listener = (notice) => listener(notice);
    listeners[name] = [...listeners[name], added];
    return () => void (listeners[name] = listeners[name].filter((other) => other !== added));
  }

  /** @internal */
  report<Name extends MonitorEventName>(name: Name, notice: WebhookMonitorEvents[Name]): void {
    const metric = 'duplicate' in notice && notice.duplicate ? 'event.duplicate' : name;
    this.activity.count(metric);
    this.metrics.record(metric, notice as object);
    this.log.notice(name, notice);
    for (const listener of this.listeners[name]) {
      detached(async () => listener(notice as never)).catch((error: unknown) =>
        this.log.trouble(`A listener for ${name} threw`, error),
      );
    }
  }
}
