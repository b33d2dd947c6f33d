import { clearTimeout, performance, setTimeout } from '../common/timers.js';
import { WebhookEvent } from '../options/webhook-event.js';
import type { Job } from './job.js';
import type { Content, StoredContent } from './stored-content.js';

/** The job was taken from this process, by a shutdown, a discard or the loss of its lease. No attempt is counted. */
export class Interruption extends Error {
  override name = 'Interruption';
}

/** One run of one handler, which can be cut short. The handler's code may go on, but nothing waits for it. */
export class HandlerRun {
  reason: Error | undefined;
  /** Called when the run is cut short, before anything else hears of it. */
  onAbort: (() => void) | undefined;
  private given: WebhookEvent | undefined;
  private controller: AbortController | undefined;
  private giveUp: ((reason: Error) => void) | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    readonly job: Job,
    private readonly content: StoredContent,
  ) {}

  /** Made on first use, so that a run that waits for a connection holds no parsed payload. */
  get event(): WebhookEvent {
    return (this.given ??= new RunningEvent(this.job, this.content.read(), this));
  }

  /** Call before the handler is run again, since it may have changed its event. */
  renewEvent(): void {
    this.given = undefined;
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
    if (this.job.withdrawn) throw new Interruption('The event was discarded or purged.');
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
  /** Copied on first use, as most handlers never look at it. An own property, so that spreading an event keeps it. */
  static readonly #RAW_BODY: PropertyDescriptor & ThisType<RunningEvent> = {
    enumerable: true,
    configurable: true,
    get(): Buffer {
      return (this.#ownBody ??= Buffer.from(this.#sharedBody));
    },
    set(body: Buffer): void {
      this.#ownBody = body;
    },
  };

  readonly source: string;
  readonly id: string;
  readonly type: string;
  readonly payload: unknown;
  declare readonly rawBody: Buffer;
  readonly headers: WebhookEvent['headers'];
  readonly params: WebhookEvent['params'];
  readonly query: WebhookEvent['query'];
  readonly tenant: string | undefined;
  readonly receivedAt: Date;
  readonly attempt: number;
  readonly stale: boolean;
  // Truly private, so that an event that is logged or serialised does not take the source's secrets along.
  readonly #run: HandlerRun;
  readonly #sharedBody: Buffer;
  #ownBody: Buffer | undefined;

  constructor({ event, receivedAt, attemptCount, stale }: Job, content: Content, run: HandlerRun) {
    super();
    this.source = event.source;
    this.id = event.id;
    this.type = event.type;
    this.payload = content.payload;
    this.headers = content.headers;
    this.params = content.params;
    this.query = content.query;
    this.tenant = event.tenant;
    this.receivedAt = new Date(receivedAt);
    this.attempt = attemptCount + 1;
    this.stale = stale;
    this.#run = run;
    this.#sharedBody = content.rawBody;
    Object.defineProperty(this, 'rawBody', RunningEvent.#RAW_BODY);
  }

  get signal(): AbortSignal {
    return this.#run.signal;
  }
}
