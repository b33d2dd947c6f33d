import type { EntityManager } from 'typeorm';
import { detached } from '../common/detached.js';
import { messageOf, PermanentWebhookError, WebhookConfigError } from '../common/errors.js';
import { nextWaitMs } from '../common/retry-schedule.js';
import { performance } from '../common/timers.js';
import { LEASE_MS } from '../database/lease.js';
import { SpanKind, Traced } from '../monitoring/tracing.js';
import type { WebhooksOptions } from '../options/options.js';
import type { WebhookReply } from '../schemes/contract.js';
import type { Handler } from './handler-registry.js';
import { HandlerRun, Interruption } from './handler-run.js';
import type { HandlerTransactions } from './handler-transactions.js';
import { replyFrom } from './inline-reply.js';
import type { AttemptRecord, Job, Settlement } from './job.js';
import type { StoredContent } from './stored-content.js';

export interface Outcome extends Settlement {
  /** A handler's transaction has already stored it. */
  readonly stored?: boolean;
  /** The handlers did not get to finish. */
  readonly interrupted?: boolean;
  /** What the first failing handler threw. */
  readonly cause?: unknown;
}

/** One pass of an event through the handlers that have not succeeded on it yet. */
export class Attempt {
  private readonly startedAt = Date.now();
  private readonly began = performance.now();
  private readonly failures: { handler: string; cause: unknown }[] = [];
  private done: string[] = [];
  private reply: WebhookReply | undefined;
  private stored = false;
  private current: HandlerRun | undefined;
  private interruption: Interruption | undefined;

  constructor(
    private readonly job: Job,
    private readonly content: StoredContent,
    private readonly transactions: HandlerTransactions,
    private readonly around: WebhooksOptions['around'],
  ) {}

  /** `inlineOnly` is for the pass before the answer: it leaves the other handlers to a worker, and is not retried. */
  async run(matching: readonly Handler[], inlineOnly: boolean): Promise<Outcome> {
    const { job } = this;
    if (matching.length === 0) return { job, status: 'ignored' };
    const open = matching.filter((handler) => !job.done.includes(handler.name));
    const handlers = inlineOnly ? open.filter((handler) => handler.inline) : open;
    const leavesSome = handlers.length < open.length;

    for (const handler of handlers) {
      if (this.interruption) break;
      // A keyed event is closed afterwards, under its key's lock.
      const closes = handler === handlers.at(-1) && !leavesSome && this.failures.length === 0 && job.orderKey === null;
      await this.runHandler(handler, closes);
    }

    const { done, reply, stored } = this;
    if (this.interruption && !stored) return { job, status: 'pending', done, reply, interrupted: true };
    if (leavesSome && this.failures.length === 0) return { job, status: 'pending', done, reply };
    const attempt = this.record();
    if (this.failures.length === 0 || stored) return { job, status: 'processed', attempt, reply, stored };
    const hopeless = inlineOnly || this.failures.every(({ cause }) => cause instanceof PermanentWebhookError);
    const waitMs = hopeless ? undefined : nextWaitMs(job.source.retryScheduleMs, job.tryCount + 1);
    return {
      job,
      status: waitMs === undefined ? 'failed' : 'pending',
      waitMs,
      attempt,
      done,
      reply,
      cause: this.failures[0]!.cause,
    };
  }

  interrupt(reason: Interruption): void {
    this.interruption = reason;
    this.current?.abort(reason);
  }

  private async runHandler(handler: Handler, closes: boolean): Promise<void> {
    const { event, trace } = this.job;
    const run = (this.current = new HandlerRun(this.job, this.content));
    const span = Traced.resume('webhook.handle', SpanKind.CONSUMER, trace)?.describe({
      'webhook.source': event.source,
      'webhook.id': event.id,
      'webhook.type': event.type,
      'webhook.handler': handler.name,
      'webhook.attempt': this.job.attemptCount + 1,
    });
    const start = (): Promise<void> => this.wrapped(run, () => this.call(handler, run, closes));
    try {
      await run.until(detached(() => (span ? span.activate(start) : start())));
      span?.end();
    } catch (cause) {
      span?.end(messageOf(cause));
      if (cause instanceof Interruption) this.interruption = cause;
      else this.failures.push({ handler: handler.name, cause });
    }
  }

  /** `around` cannot turn a failure into a success, by swallowing it or by not waiting for it. */
  private async wrapped(run: HandlerRun, call: () => Promise<void>): Promise<void> {
    if (!this.around) return call();
    run.begin();
    let called: Promise<void> | undefined;
    await this.around(run.event, () => {
      called ??= call();
      void Promise.allSettled([called]);
      return called;
    });
    if (!called) throw new WebhookConfigError('around(event, next) must call next().');
    return called;
  }

  private async call(handler: Handler, run: HandlerRun, closes: boolean): Promise<void> {
    const invoke = async (manager?: EntityManager): Promise<WebhookReply | undefined> => {
      run.begin();
      const result = await handler.invoke(run.event, manager);
      const reply = handler.inline ? await replyFrom(result) : this.reply;
      if (run.reason) throw run.reason;
      return reply;
    };
    if (!handler.transactional && !this.transactions.coverAllHandlers) {
      this.reply = await invoke();
      this.done.push(handler.name);
      return;
    }

    let reply: WebhookReply | undefined;
    let safeUntil = 0;
    await this.transactions.run(run, handler.inline, async (manager) => {
      reply = await invoke(manager);
      safeUntil = performance.now() + LEASE_MS;
      return { job: this.job, done: [...this.done, handler.name], reply, attempt: closes ? this.record() : undefined };
    });
    // The mark has renewed the lease.
    this.job.safeUntil = safeUntil;
    this.reply = reply;
    this.done = [];
    this.stored = closes;
  }

  private record(): AttemptRecord {
    const errors = this.failures.map(({ handler, cause }) => ({ handler, message: messageOf(cause) }));
    return {
      at: this.startedAt,
      durationMs: Math.round(performance.now() - this.began),
      errors: errors.length > 0 ? errors : undefined,
    };
  }
}
