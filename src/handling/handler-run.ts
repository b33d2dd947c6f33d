import { WebhookEvent } from '../options/webhook-event.js';
import type { Job } from './job.js';

/** The job was taken from this process, by a shutdown or by the loss of its lease. No attempt is counted. */
export class Interruption extends Error {
  override name = 'Interruption';
}

/** One run of one handler, which can be cut short. The handler's code may go on, but nothing waits for it. */
export class HandlerRun {
  readonly event: WebhookEvent;
  reason: Error | undefined;
  /** Called when the run is cut short, before anything else hears of it. */
  onAbort: (() => void) | undefined;
  private controller: AbortController | undefined;
  private giveUp: ((reason: Error) => void) | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(readonly job: Job) {
    this.event = new RunningEvent(job, this);
  }

  /** Made on first use: most handlers never look at it, and it costs more than the rest of a run. */
  get signal(): AbortSignal {
    this.controller ??= new AbortController();
    if (this.reason) this.controller.abort(this.reason);
    return this.controller.signal;
  }

  /** Settles as `work` does, unless the run is cut short first. */
  until<T>(work: Promise<T>): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      this.giveUp = reject;
      work.then(resolve, reject);
      if (this.reason) reject(this.reason);
    }).finally(() => this.stopClock());
  }

  /** Call when the app's code may begin. It gets the whole of its time. */
  begin(): void {
    if (this.reason) throw this.reason;
    if (performance.now() > this.job.safeUntil) throw new Interruption('The lease ran out before the handler began.');
    const { handlerTimeoutMs } = this.job.source;
    this.stopClock();
    this.timer = setTimeout(
      () => this.abort(new Error(`The handler timed out after ${handlerTimeoutMs} ms. See handlerTimeout.`)),
      handlerTimeoutMs,
    );
  }

  /** Waiting for a connection does not count against a handler's time. */
  stopClock(): void {
    clearTimeout(this.timer);
  }

  abort(reason: Error): void {
    if (this.reason) return;
    this.reason = reason;
    this.onAbort?.();
    this.giveUp?.(reason);
    this.controller?.abort(reason);
  }
}

class RunningEvent extends WebhookEvent {
  readonly source: string;
  readonly id: string;
  readonly type: string;
  readonly payload: unknown;
  readonly rawBody: Buffer;
  readonly headers: WebhookEvent['headers'];
  readonly params: WebhookEvent['params'];
  readonly tenant: string | undefined;
  readonly receivedAt: Date;
  readonly attempt: number;
  readonly stale: boolean;
  // Truly private, so that an event that is logged or serialised does not take the source's secrets along.
  readonly #run: HandlerRun;

  constructor({ event, receivedAt, attemptCount, stale }: Job, run: HandlerRun) {
    super();
    this.source = event.source;
    this.id = event.id;
    this.type = event.type;
    this.payload = event.payload;
    this.rawBody = event.rawBody;
    this.headers = event.headers;
    this.params = event.params;
    this.tenant = event.tenant;
    this.receivedAt = new Date(receivedAt);
    this.attempt = attemptCount + 1;
    this.stale = stale;
    this.#run = run;
  }

  get signal(): AbortSignal {
    return this.#run.signal;
  }
}
