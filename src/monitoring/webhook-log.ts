import { Logger } from '@nestjs/common';
import { messageOf } from '../common/errors.js';
import { performance } from '../common/timers.js';
import type { MonitorEventName } from './monitor-events.js';

type Level = 'log' | 'warn' | 'error';

const WINDOW_MS = 10_000;
const LINES_PER_WINDOW = 5;
const FIELD_LIMIT = 500;

const LINES: Partial<Record<MonitorEventName, readonly [Level, string]>> = {
  'event.rejected': ['warn', 'Webhook request refused'],
  'event.ignored': ['warn', 'Webhook event has no handler'],
  'event.retrying': ['warn', 'Webhook handler failed and will be retried'],
  'event.failed': ['error', 'Webhook event failed'],
  'delivery.retrying': ['warn', 'Webhook delivery failed and will be retried'],
  'delivery.failed': ['error', 'Webhook delivery failed'],
  'endpoint.failing': ['warn', 'Webhook endpoint keeps failing'],
  'endpoint.recovered': ['log', 'Webhook endpoint recovered'],
  'endpoint.disabled': ['warn', 'Webhook endpoint disabled'],
  'admin.action': ['log', 'Webhook admin action'],
};

/** These can come with every request or attempt, so each source and reason gets only a few lines. */
const FREQUENT: readonly MonitorEventName[] = [
  'event.rejected',
  'event.ignored',
  'event.retrying',
  'delivery.retrying',
];

/** Structured lines through Nest's logger. Outside text goes into fields, never into the message. */
export class WebhookLog {
  private readonly logger = new Logger('Webhooks');
  private readonly windows = new Map<string, { endsAt: number; lines: number }>();

  notice(name: MonitorEventName, notice: object): void {
    const line = LINES[name];
    if (!line) return;
    const { cause, message: detail, ...fields } = notice as Record<string, unknown>;
    const [usualLevel, message] = line;
    const level = Number(fields.status) >= 500 ? 'error' : usualLevel;
    const entry = { event: name, ...fields, detail, ...stackOf(cause) };
    if (FREQUENT.includes(name)) this.limited([name, fields.source, fields.reason].join(' '), level, message, entry);
    else this.write(level, message, entry);
  }

  /** Something went wrong in the background. `what` is the module's own text. */
  trouble(what: string, error: unknown, level: Level = 'error'): void {
    this.limited(what, level, what, { error: messageOf(error) });
  }

  /** A flood of one kind gives a few lines, and then a count. */
  private limited(kind: string, level: Level, message: string, fields: object): void {
    const now = performance.now();
    let window = this.windows.get(kind);
    let suppressed = 0;
    if (!window || window.endsAt <= now) {
      suppressed = (window?.lines ?? 0) - LINES_PER_WINDOW;
      this.windows.set(kind, (window = { endsAt: now + WINDOW_MS, lines: 0 }));
    }
    if (++window.lines <= LINES_PER_WINDOW)
      this.write(level, message, { ...fields, ...(suppressed > 0 && { suppressed }) });
  }

  private write(level: Level, message: string, fields: object): void {
    const entry: Record<string, unknown> = { message };
    for (const [name, value] of Object.entries(fields)) {
      if (value !== undefined) entry[name] = typeof value === 'string' ? value.slice(0, FIELD_LIMIT) : value;
    }
    // A logger that only joins strings still gets one readable line.
    Object.defineProperty(entry, 'toString', { value: () => JSON.stringify(entry) });
    try {
      this.logger[level](entry);
    } catch {
      // A logger that takes only strings. If that fails too, a worker must still go on.
      void Promise.allSettled([Promise.resolve().then(() => this.logger[level](JSON.stringify(entry)))]);
    }
  }
}

function stackOf(cause: unknown): { at?: string[] } {
  const { stack } = Object(cause) as { stack?: unknown };
  const frames = typeof stack === 'string' ? stack.match(/(?<=^ {4}at ).*/gm) : null;
  return frames ? { at: frames.slice(0, 5) } : {};
}
