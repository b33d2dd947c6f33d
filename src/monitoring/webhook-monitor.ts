import { detached } from '../common/detached.js';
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
  private readonly listeners = new Map<MonitorEventName, readonly Listener[]>();

  /** @internal */
  constructor(private readonly db: Database) {
    this.activity = new Activity(db);
    this.metrics = new Metrics(() => this.stats());
  }

  /** Counts by status across all instances, and the age of the oldest due work. */
  stats(): Promise<WebhookStats> {
    return readStats(this.db);
  }

  /** Gives a function that removes the listener. A listener that throws is logged, and harms nothing. */
  on<Name extends MonitorEventName>(name: Name, listener: (notice: WebhookMonitorEvents[Name]) => unknown): () => void {
    this.listeners.set(name, [...(this.listeners.get(name) ?? []), listener]);
    return () =>
      void this.listeners.set(
        name,
        this.listeners.get(name)!.filter((other) => other !== listener),
      );
  }

  /** @internal */
  report<Name extends MonitorEventName>(name: Name, notice: WebhookMonitorEvents[Name]): void {
    const metric = 'duplicate' in notice && notice.duplicate ? 'event.duplicate' : name;
    this.activity.count(metric);
    this.metrics.record(metric, notice as object);
    this.log.notice(name, notice);
    for (const listener of this.listeners.get(name) ?? []) {
      detached(async () => listener(notice as never)).catch((error: unknown) =>
        this.log.trouble(`A listener for ${name} threw`, error),
      );
    }
  }
}
