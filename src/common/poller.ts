import { detached } from './detached.js';
import { clearImmediate, clearTimeout, performance, setImmediate, setTimeout } from './timers.js';

const RETRY_AFTER_ERROR_MS = 500;

/** Repeats a task, one run at a time. The task says how long to rest, and `wake` can cut that short. */
export class Poller {
  private active = false;
  private running: Promise<void> | undefined;
  private dueAt = Infinity;
  private cancel: (() => void) | undefined;

  constructor(
    private readonly task: () => Promise<number>,
    private readonly onError: (error: unknown) => void,
  ) {}

  get stopped(): boolean {
    return !this.active;
  }

  start(inMs = 0): void {
    this.active = true;
    this.wake(inMs);
  }

  wake(inMs = 0): void {
    const dueAt = performance.now() + inMs;
    if (!this.active || dueAt >= this.dueAt) return;
    this.dueAt = dueAt;
    if (!this.running) detached(() => this.schedule());
  }

  /** Resolves when the run in progress has ended. */
  async stop(): Promise<void> {
    this.active = false;
    this.cancel?.();
    await this.running;
  }

  private schedule(): void {
    this.cancel?.();
    if (!this.active || this.dueAt === Infinity) return;
    const begin = (): void => void (this.running = this.run());
    const inMs = this.dueAt - performance.now();
    if (inMs <= 0) {
      const immediate = setImmediate(begin);
      this.cancel = (): void => clearImmediate(immediate);
    } else {
      const timer = setTimeout(begin, Math.ceil(inMs));
      this.cancel = (): void => clearTimeout(timer);
    }
  }

  private async run(): Promise<void> {
    this.dueAt = Infinity;
    // Yields first, so that `running` is set before the task can call `wake`.
    await Promise.resolve();
    try {
      const restMs = await this.task();
      this.dueAt = Math.min(this.dueAt, performance.now() + restMs);
    } catch (error) {
      if (this.active) this.onError(error);
      this.dueAt = performance.now() + RETRY_AFTER_ERROR_MS;
    }
    this.running = undefined;
    detached(() => this.schedule());
  }
}
