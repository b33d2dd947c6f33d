import {
  WebhookDeliveries,
  WebhookDispatcher,
  WebhookEndpoints,
  WebhookMonitor,
  type DeliveryStatus,
  type EventOptions,
  type MonitorEventName,
  type NewEndpoint,
  type OutboundOptions,
  type WebhookMonitorEvents,
  type WebhooksOptions,
} from 'nestjs-hookline';
import { Webhook } from 'standardwebhooks';
import { DataSource } from 'typeorm';
import type { Runtime } from '../../src/runtime.js';
import { startApp, waitFor, type AppOptions } from '../support/app.js';
import { createTestDatabase, databaseKind, type TestDatabase } from '../support/database.js';
import { startPartner, type Partner, type Received, type Reply } from '../support/partner.js';

export const KEY = Buffer.alloc(32, 1).toString('base64');
export const SECRET = `whsec_${Buffer.alloc(24, 2).toString('base64')}`;

/** Two SQLite connections in one process would block each other's event loop, and `:memory:` cannot have two. */
const ONE_INSTANCE = databaseKind === 'sqlite';
export const withTwoInstances = ONE_INSTANCE ? describe.skip : describe;
/** One instance may follow another on an SQLite file, but not in memory. */
export const withRestarts = process.env.DATABASE_URL === 'sqlite::memory:' ? describe.skip : describe;

export const range = (count: number) => Array.from({ length: count }, (_, index) => index);
export const sorted = (numbers: number[]) => numbers.toSorted((a, b) => a - b);

export function verifies({ body, headers }: Received, secret: string) {
  try {
    new Webhook(secret).verify(body, headers, { jsonParse: false });
    return true;
  } catch {
    return false;
  }
}

export interface InstanceOptions
  extends Pick<WebhooksOptions, 'worker' | 'shutdownTimeout' | 'transactions'>, Pick<AppOptions, 'imports'> {
  outbound?: Partial<OutboundOptions>;
}

export type Instance = Awaited<ReturnType<Rig['start']>>;

/** A database, a partner and the app instances on them. Each test takes its own customers, so tests can share one. */
export class Rig {
  database!: TestDatabase;
  partner!: Partner;
  private readonly closers: (() => Promise<void>)[] = [];
  private readonly monitors: WebhookMonitor[] = [];
  private tenants = 0;

  async open() {
    [this.database, this.partner] = await Promise.all([createTestDatabase(), startPartner()]);
    return this;
  }

  async startWorkers(options: InstanceOptions = {}) {
    const first = await this.start(options);
    return [first, ONE_INSTANCE ? first : await this.start(options)] as const;
  }

  async start({ outbound, imports, ...options }: InstanceOptions = {}) {
    const { database } = this;
    const defaults = {
      encryptionKey: KEY,
      connection: database.queueConnection,
      allowHttp: true,
      allowNetworks: ['127.0.0.0/8'],
    };
    const app = await startApp({ database, imports, webhooks: { ...options, outbound: { ...defaults, ...outbound } } });
    this.closers.push(app.close);
    const services = {
      dispatcher: app.get(WebhookDispatcher),
      endpoints: app.get(WebhookEndpoints),
      deliveries: app.get(WebhookDeliveries),
      monitor: app.get(WebhookMonitor),
      dataSource: app.get(DataSource),
      sender: app.get<Runtime>(Symbol.for('hookline.runtime')).sender!,
    };
    const customer = (reply?: Reply, settings?: Partial<NewEndpoint>) =>
      addCustomer(services, this.partner, reply, { tenant: `tenant-${++this.tenants}`, ...settings });
    this.monitors.push(services.monitor);
    return { ...app, ...services, customer };
  }

  /** Collects a monitor event from every instance that has started. */
  hear<Name extends MonitorEventName>(name: Name, endpointId: string) {
    const heard: WebhookMonitorEvents[Name][] = [];
    for (const monitor of this.monitors) {
      monitor.on(name, (notice) => 'endpointId' in notice && notice.endpointId === endpointId && heard.push(notice));
    }
    return heard;
  }

  async closeInstances() {
    this.partner.release();
    await Promise.all(this.closers.splice(0).map((close) => close()));
  }

  async close() {
    await this.closeInstances();
    this.partner.close();
    await this.database.drop();
  }
}

/** The sweep finds every due delivery within a second, which would hide a queue that carries nothing. */
export const withoutSweep = (instance: Instance) => instance.sender['sweep'].stop();

interface Services {
  dispatcher: WebhookDispatcher;
  endpoints: WebhookEndpoints;
  deliveries: WebhookDeliveries;
}

/** A tenant with one endpoint. */
async function addCustomer(
  home: Services,
  partner: Partner,
  reply: Reply | undefined,
  settings: Partial<NewEndpoint> & { tenant: string },
) {
  const receiver = partner.receiver(reply);
  const { id, secret } = await home.endpoints.create({ url: receiver.url, ...settings });
  const { tenant } = settings;
  /** Oldest first. */
  const list = async (via = home) => (await via.deliveries.list({ endpointId: id, limit: 1_000 })).items.reverse();
  return Object.assign(receiver, {
    id,
    secret,
    tenant,
    list,
    emit: (data: unknown = null, options: EventOptions = {}, via = home) =>
      via.dispatcher.emit('thing.happened', data, { tenant, ...options }),
    emitMany: (items: unknown[], options: EventOptions = {}, via = home) =>
      via.dispatcher.emitMany(
        items.map((data) => ({ type: 'thing.happened', data, ...options })),
        { tenant },
      ),
    /** Waits until its deliveries, oldest first, have exactly these statuses. */
    settled: (statuses: DeliveryStatus[], via = home) =>
      waitFor(async () => {
        const deliveries = await list(via);
        expect(deliveries.map(({ status }) => status)).toEqual(statuses);
        return deliveries;
      }),
    /** Waits until its oldest delivery has that many attempts stored. */
    attempted: (count: number, via = home) =>
      waitFor(async () => {
        const [first] = await list(via);
        expect(first?.attemptCount).toBe(count);
        return (await via.deliveries.get(first!.id))!;
      }),
  });
}

export const all = (count: number, status: DeliveryStatus) => Array<DeliveryStatus>(count).fill(status);
