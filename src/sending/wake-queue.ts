import { BullModule, getQueueToken, getSharedConfigToken } from '@nestjs/bullmq';
import type { LazyModuleLoader } from '@nestjs/core';
import { Worker, type Job, type Queue, type QueueOptions } from 'bullmq';
import type { EventEmitter } from 'node:events';
import { chunks } from '../common/collections.js';
import { detached } from '../common/detached.js';
import { WebhookConfigError } from '../common/errors.js';
import { sleep } from '../common/timers.js';
import { comesTrue, settlesWithin } from '../common/waiting.js';
import { withoutRootSpans } from '../database/untraced.js';
import type { WebhookLog } from '../monitoring/webhook-log.js';
import { LANES_PER_STATEMENT } from './lanes/lane-store.js';

const MOST_WAITING = 20_000;
/** A queue this long has no worker, and the first one to start sweeps anyway. */
const MOST_JOBS = 1_000;
const COUNT_EVERY_JOBS = 100;
const FETCH_AGAIN_MS = 1_000;
const CLOSE_TIMEOUT_MS = 500;

/** The part of an ioredis client that is used here. Its types may not be installed. */
interface RedisClient {
  options: { maxRetriesPerRequest?: number | null };
  duplicate(options: RedisClient['options']): RedisClient;
  disconnect(): void;
}

/** The queue's commands belong to no request, and an instrumented client would start a trace for each poll. */
function untraced<T>(work: () => T): T {
  return detached(() => withoutRootSpans(work));
}

/**
 * BullMQ repeats a failed fetch at once. When the failure needs no I/O, as after a refused log-in, with a missing
 * PostgreSQL schema or without an offline queue, that loop would freeze the whole process.
 */
class PatientWorker extends Worker {
  protected override async moveToActive(...args: Parameters<Worker['moveToActive']>): Promise<Job> {
    try {
      return await super.moveToActive(...args);
    } catch (error) {
      await sleep(FETCH_AGAIN_MS, undefined, { ref: false });
      throw error;
    }
  }
}

/**
 * Closed while it starts, BullMQ's PostgreSQL backend still opens its LISTEN connection, which keeps the process alive.
 * Redis, the backend with a `client`, must not be waited for: it is never ready while the server is down.
 */
async function closeWorker(worker: Worker): Promise<void> {
  const backend: { disconnectBlocking(): Promise<void> } | undefined = (worker as Partial<Worker>).getBackend?.();
  if (backend && !('client' in backend)) {
    // A forced close would leave the timer of its wait for a job running.
    await Promise.allSettled([backend.disconnectBlocking(), worker.waitUntilReady()]);
  }
  // A stalled check that is under way sets its next timer after the close, which would hold the process for 30 s.
  worker.opts.stalledInterval = 1;
  await worker.close(true);
  ignoreLateErrors(worker);
}

/** BullMQ 5 removes its listeners as it closes. A connection that was still starting then ends the process with its error. */
function ignoreLateErrors(closed: Queue | Worker): void {
  for (const name of ['connection', 'blockingConnection'])
    (Reflect.get(closed, name) as Partial<EventEmitter> | undefined)?.on?.('error', () => {});
}

/**
 * Carries "these lanes have work" between instances. A job holds lane ids and nothing else, is never delayed, and is
 * only a hint: the sweep finds whatever a lost one would have announced.
 */
export class WakeQueue {
  private readonly waiting = new Set<string>();
  private adding = false;
  private jobsUntilCount = 0;
  private worker: Worker | undefined;
  private ownClient: RedisClient | undefined;

  private constructor(
    private readonly queue: Queue,
    private readonly log: WebhookLog,
  ) {
    queue.on('error', (error) => this.warn(error));
  }

  /** Registered late, because the queue's name comes from the database and the options may come from a factory. */
  static async open(
    loader: LazyModuleLoader,
    installationId: string,
    connection: object | undefined,
    log: WebhookLog,
  ): Promise<WakeQueue> {
    // The braces keep all of the queue's keys in one slot of a Redis Cluster.
    const name = `{hookline-${installationId}}`;
    const useFactory = (shared: QueueOptions | undefined): QueueOptions => {
      const chosen = (connection ?? shared?.connection) as QueueOptions['connection'] | undefined;
      if (!chosen)
        throw new WebhookConfigError(
          'outbound.connection is not set, and the app has no BullModule.forRoot() to take one from. Give either.',
        );
      // Replaces the app's defaults, which might delay jobs or keep them.
      return { connection: chosen, defaultJobOptions: { removeOnComplete: true, removeOnFail: true } };
    };
    const registration = BullModule.registerQueueAsync({
      name,
      useFactory,
      inject: [{ token: getSharedConfigToken(), optional: true }],
    });
    const moduleRef = await untraced(() => loader.load(() => registration, { logger: false }));
    const queue = moduleRef.get<Queue>(getQueueToken(name));
    // Nest's own hook would wait for ever while the server is down.
    return new WakeQueue(Object.assign(queue, { onApplicationShutdown: undefined }), log);
  }

  /** Never waits. While the server is down, one `add` is outstanding and a bounded set of ids gathers behind it. */
  announce(lanes: readonly string[]): void {
    for (const lane of lanes) if (this.waiting.size < MOST_WAITING) this.waiting.add(lane);
    if (!this.adding && this.waiting.size > 0) void untraced(() => this.addWaiting());
  }

  /** The next job is fetched when `take` resolves, so a busy instance leaves jobs to the others. */
  listen(take: (lanes: string[]) => Promise<unknown>): void {
    const { prefix, skipVersionCheck } = this.queue.opts;
    const connection = this.workerConnection();
    this.worker = untraced(
      () =>
        new PatientWorker(this.queue.name, async (job: Job<string[]>) => void (await take(job.data)), {
          connection,
          prefix,
          skipVersionCheck,
          maxStalledCount: 0,
        }),
    );
    this.worker.on('error', (error) => this.warn(error));
  }

  async stopListening(): Promise<void> {
    const { worker } = this;
    if (worker)
      await settlesWithin(
        untraced(() => closeWorker(worker)),
        CLOSE_TIMEOUT_MS,
      );
    this.ownClient?.disconnect();
  }

  async close(): Promise<void> {
    await comesTrue(() => !this.adding, CLOSE_TIMEOUT_MS);
    if (
      !(await settlesWithin(
        untraced(() => this.queue.close()),
        CLOSE_TIMEOUT_MS,
      ))
    )
      await settlesWithin(this.queue.disconnect(), CLOSE_TIMEOUT_MS);
    ignoreLateErrors(this.queue);
  }

  /** BullMQ refuses to start a worker on an ioredis client that limits its retries, as one does by default. */
  private workerConnection(): QueueOptions['connection'] {
    const { connection } = this.queue.opts;
    const client = connection as Partial<RedisClient>;
    if (!client.duplicate || !client.options?.maxRetriesPerRequest) return connection;
    this.ownClient = client.duplicate({ maxRetriesPerRequest: null });
    return this.ownClient as QueueOptions['connection'];
  }

  private async addWaiting(): Promise<void> {
    this.adding = true;
    while (this.waiting.size > 0) {
      const batches = [...chunks([...this.waiting], LANES_PER_STATEMENT)];
      this.waiting.clear();
      await this.add(batches).catch((error: unknown) => this.warn(error));
    }
    this.adding = false;
  }

  private async add(batches: string[][]): Promise<void> {
    if (this.jobsUntilCount <= 0) {
      if ((await this.queue.getWaitingCount()) >= MOST_JOBS) return;
      this.jobsUntilCount = COUNT_EVERY_JOBS;
    }
    this.jobsUntilCount -= batches.length;
    // A small wake-up goes before the jobs of a large fan-out.
    await this.queue.addBulk(batches.map((data) => ({ name: 'wake', data, opts: { lifo: batches.length === 1 } })));
  }

  private warn(error: unknown): void {
    this.log.trouble('The webhook queue is unreachable; deliveries go on from the database', error, 'warn');
  }
}
