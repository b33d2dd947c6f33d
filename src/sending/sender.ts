import type { LazyModuleLoader } from '@nestjs/core';
import { messageOf, WebhookConfigError } from '../common/errors.js';
import { Poller } from '../common/poller.js';
import { Semaphore } from '../common/semaphore.js';
import { comesTrue } from '../common/waiting.js';
import type { Database } from '../database/database.js';
import type { Session } from '../database/session.js';
import type { WebhookMonitor } from '../monitoring/webhook-monitor.js';
import type { AmbientTransactions } from '../options/options.js';
import type { OutboundSettings } from '../options/settings.js';
import { pruneDeliveries } from './deliveries/delivery-writes.js';
import { Intake } from './emitting/intake.js';
import { Outbox } from './emitting/outbox.js';
import { markFailed } from './endpoints/endpoint-status.js';
import { Courier } from './lanes/courier.js';
import { LaneLoader } from './lanes/lane-loader.js';
import { LanePump } from './lanes/lane-pump.js';
import { LANES_PER_STATEMENT, sweepLanes } from './lanes/lane-store.js';
import { MessageCache } from './lanes/message-cache.js';
import { rulesOf } from './lanes/target.js';
import { SecretBox } from './secret-box.js';
import { checkStoredKeys } from './stored-keys.js';
import { AddressPolicy, HttpTransport } from './transport/index.js';
import type { WakeQueue } from './wake-queue.js';

const SWEEP_EVERY_MS = 1_000;
const LONG_LINE = 2_000;
const REGISTRATIONS_AT_ONCE = 3;

/** The sending side of one instance. It is loaded only when `outbound` is set. */
export class Sender {
  readonly box: SecretBox;
  readonly policy: AddressPolicy;
  readonly intake = new Intake();
  readonly outbox: Outbox;
  private readonly transport: HttpTransport;
  private readonly registrations = new Semaphore(REGISTRATIONS_AT_ONCE);
  private readonly pump: LanePump;
  private readonly sweep = new Poller(
    async () => {
      this.pump.wake(await sweepLanes(this.db), false);
      // A sweep costs the most when it matters the least: whatever it finds would join a long line.
      return this.pump.backlog > LONG_LINE ? SWEEP_EVERY_MS * 5 : SWEEP_EVERY_MS;
    },
    (error) => this.monitor.log.trouble('Could not look for due webhook deliveries', error),
  );
  private queue: WakeQueue | undefined;

  constructor(
    readonly db: Database,
    readonly settings: OutboundSettings,
    readonly ambient: AmbientTransactions | undefined,
    readonly monitor: WebhookMonitor,
  ) {
    this.box = new SecretBox(settings.options.encryptionKey);
    this.policy = new AddressPolicy(settings.options);
    this.transport = new HttpTransport(settings.options, this.policy);
    const messages = new MessageCache(db);
    const courier = new Courier(settings, this.transport, this.box, monitor, (...what) => this.disableFailed(...what));
    this.pump = new LanePump(
      db,
      rulesOf(settings),
      new LaneLoader(db, settings, this.box, messages),
      courier,
      monitor.log,
      (lanes) => this.wake(lanes),
    );
    this.outbox = new Outbox(db, settings.retentionMs, {
      remember: ({ id, body, trace, sealed }, deliveries) => {
        if (this.pump.hasRoom) messages.add({ id, body, trace, sealed, delivery_count: deliveries });
      },
      wake: (lanes) => this.wake(lanes),
    });
  }

  get idle(): boolean {
    return this.pump.idle;
  }

  checkKeys(): Promise<void> {
    return checkStoredKeys(this.db, this.box, this.monitor.log);
  }

  async openQueue(loader: LazyModuleLoader): Promise<void> {
    const { WakeQueue } = await import('./wake-queue.js').catch((error: unknown) => {
      throw new WebhookConfigError(
        `outbound needs BullMQ. Run \`npm install @nestjs/bullmq bullmq ioredis\`. (${messageOf(error)})`,
      );
    });
    this.queue = await WakeQueue.open(
      loader,
      await this.db.installationId(),
      this.settings.options.connection,
      this.monitor.log,
    );
  }

  start(): void {
    const { pump } = this;
    pump.start();
    this.sweep.start();
    this.queue!.listen((lanes) => {
      const urgent = lanes.length < LANES_PER_STATEMENT;
      pump.wake(lanes, urgent);
      const wantsMore = (): boolean => (urgent ? pump.hasRoom : pump.backlog <= LANES_PER_STATEMENT);
      return comesTrue(() => this.sweep.stopped || wantsMore(), SWEEP_EVERY_MS / 10);
    });
  }

  /** Says that these lanes have due deliveries. A worker keeps what it can start at once, and queues the rest for any. */
  wake(lanes: readonly string[]): void {
    const kept = this.pump.hasRoom ? LANES_PER_STATEMENT : 0;
    if (kept > 0) this.pump.wake(lanes.slice(0, kept), true);
    if (lanes.length > kept) this.queue?.announce(lanes.slice(kept));
  }

  /** An import of thousands of endpoints waits here. In the pool's queue it would time out, and stall emits and leases. */
  async register<T>(write: (session: Session) => Promise<T>): Promise<T> {
    await this.registrations.acquire();
    return this.db.transaction(write).finally(() => this.registrations.release());
  }

  sweepNow(): void {
    this.sweep.wake();
  }

  reportDisabled({ id, tenant }: { id: string; tenant: string | null }, reason: string): void {
    this.monitor.report('endpoint.disabled', { endpointId: id, tenant: tenant ?? undefined, reason });
  }

  prune(): Promise<number> {
    return pruneDeliveries(this.db, this.settings.retentionMs);
  }

  /** Stops sending. Emitting goes on until `close`. */
  async stop(withinMs: number): Promise<void> {
    void this.sweep.stop();
    await Promise.all([this.queue?.stopListening(), this.pump.stop(withinMs, () => this.transport.close())]);
  }

  async close(): Promise<void> {
    await this.queue?.close();
  }

  private async disableFailed(
    endpoint: { id: string; tenant: string | null },
    reason: string,
    resetCount: number,
  ): Promise<void> {
    if (await markFailed(this.db, endpoint.id, reason, resetCount)) this.reportDisabled(endpoint, reason);
  }
}
