import { createHmac } from 'node:crypto';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startRedis } from '../../support/servers.mjs';
import { Customers, ENDPOINT_SECRET } from './customers.mjs';
import { DATABASES, query } from './databases.mjs';
import { Instance } from './instance.mjs';
import { Ledger } from './ledger.mjs';
import { DatabaseProxy } from './proxy.mjs';
import { now, post, seeded, sleep, times, until } from './tools.mjs';

const SECRET = 'fault-suite-secret';
const ADAPTERS = ['express', 'fastify', 'express'];
const PADDING = 'x'.repeat(400);
const GIVE_UP_MS = 90_000;

export const LOAD_TYPES = times(12, (index) => `load.${index}`);
/** Their endpoints give up soon, so that a misbehaving one does not take minutes to fail. */
export const HASTY_TYPES = times(6, (index) => `hasty.${index}`);
export const SPARE_TYPE = 'spare';

export function signed(body) {
  const time = Math.floor(Date.now() / 1000);
  const signature = createHmac('sha256', SECRET).update(`${time}.`).update(body).digest('hex');
  return { body, headers: { 'x-signature': `t=${time},v1=${signature}` } };
}

export function requestFor({ id, type, key, behaviour, pid, padding = PADDING }) {
  return signed(JSON.stringify({ id, type, key, behaviour, pid, padding }));
}

/** A database behind a proxy, Redis, three app processes and the customers' endpoints, all on loopback. */
export class Rig {
  proxy = new DatabaseProxy();
  customers = new Customers();
  instances = [];
  closed = false;
  /** When a provider last got anything but a 2xx. */
  refusedAt = 0;
  #scenarios = 0;

  constructor(parentFolder, appWith) {
    this.folder = mkdtempSync(join(parentFolder, 'rig-'));
    this.journal = join(this.folder, 'journal');
    this.appWith = appWith;
  }

  /** Opens a new ledger. `instances` holds settings for each of the three. */
  async begin({ name, instances = [], mutation, database = 'postgres' }, seed) {
    const app = await this.appWith(mutation);
    const isNew = !this.database;
    if (isNew) await this.#startServers(database);
    this.seed = `${seed} ${name}`;
    this.random = seeded(this.seed);
    this.ledger = new Ledger(`s${++this.#scenarios}`, this.journal);
    await Promise.all(
      this.instances.map((instance, index) =>
        instance.configure({ app, adapter: ADAPTERS[index], worker: true, ...instances[index] }),
      ),
    );
    if (isNew) await this.#addEndpoints();
  }

  query(text, values) {
    return query(this.database, text, values);
  }

  /** Sends an event as a provider does: again and again, until it is answered 2xx. `first` gets the first try. */
  async send(event, { first } = {}) {
    await this.#persist(`/${event.source}`, () => requestFor(event), first);
    event.answeredAt ??= now();
    return event;
  }

  /** Has an app emit messages in one call. `mode` is `alone`, or `commit` or `rollback` in the app's transaction. */
  async emit(wanted, mode = 'alone', { first } = {}) {
    const messages = wanted.map((fields) => this.ledger.addMessage({ ...fields, mode }));
    const batch = messages[0].name;
    const body = JSON.stringify({ batch, mode, messages });
    const results = JSON.parse(await this.#persist('/control/emit', () => ({ body }), first));
    messages.forEach((message, index) => Object.assign(message, { batch, id: results[index]?.id, answeredAt: now() }));
    return messages;
  }

  /** Waits until nothing is pending, then checks the ledger. */
  async settle(rules = {}) {
    // A long line behind one ordering key drains slowly, so only a backlog that stops shrinking is stuck.
    let [stats, least] = [undefined, Infinity];
    const hasShrunk = async () => {
      stats = await this.ask('stats');
      return stats.events.pending + stats.deliveries.pending < least;
    };
    while (least > 0) {
      await until('the backlog to shrink', hasShrunk, { everyMs: 200, limitMs: GIVE_UP_MS }).catch((error) => {
        throw new Error(`${error.message} ${JSON.stringify(stats)}`);
      });
      least = stats.events.pending + stats.deliveries.pending;
      if (least > 0) await sleep(least > 1_000 ? 2_000 : 200);
    }
    return this.ledger.check(await this.#evidence(), rules);
  }

  async restartDatabase(how, meanwhile) {
    await this.database[how]();
    await meanwhile();
    // After a crash PostgreSQL refuses to start until the last of its old processes has gone.
    const starts = async () => (await Promise.allSettled([this.database.start()]))[0].status === 'fulfilled';
    await until('the database to start', starts, { everyMs: 100 });
  }

  async close() {
    this.closed = true;
    for (const instance of this.instances) instance.remove();
    this.proxy.close();
    this.customers.close();
    await Promise.all([this.database, this.standby, this.redis].map((server) => server?.kill()));
  }

  async #startServers(kind) {
    writeFileSync(this.journal, '');
    const [databases, redis] = await Promise.all([DATABASES[kind](), startRedis()]);
    Object.assign(this, databases, { redis });
    await this.proxy.listen(this.database);
    await this.customers.listen((arrival) => this.ledger.arrived(arrival));
    // No unique key on effects: a repeat must show, not be refused.
    await this.query('CREATE TABLE effects (event_id text, at double precision)');
    await this.query('CREATE TABLE orders (batch varchar(100) PRIMARY KEY)');
    const shared = {
      databaseUrl: this.proxy.url,
      redisPort: this.redis.port,
      journal: this.journal,
      secret: SECRET,
    };
    this.instances = times(3, (index) => new Instance(join(this.folder, `app-${index}.log`), shared));
  }

  async #addEndpoints() {
    for (const type of [...LOAD_TYPES, ...HASTY_TYPES, SPARE_TYPE]) {
      await this.instances[0].control('endpoint', {
        url: `${this.customers.url}/${type}`,
        eventTypes: [type],
        secret: ENDPOINT_SECRET,
        ...(HASTY_TYPES.includes(type) && { timeout: '2s', retrySchedule: ['100ms', '100ms'] }),
      });
    }
  }

  async #persist(path, makeRequest, first) {
    const deadline = now() + GIVE_UP_MS;
    let answer;
    while (!this.closed && now() < deadline) {
      const instance = first ?? this.random.pick(this.instances.filter(({ serving }) => serving));
      first = undefined;
      answer = instance && (await post(instance, path, { ...makeRequest(), timeoutMs: 6_000 }));
      if (answer?.status >= 200 && answer.status < 300) return answer.text;
      if (!path.startsWith('/control/')) this.refusedAt = now();
      // A provider may drop an event for good after such an answer.
      if (answer?.status >= 400 && answer.status < 500) break;
      await sleep(100);
    }
    throw new Error(`${path} was not accepted: ${JSON.stringify(answer)}`);
  }

  async ask(name) {
    return JSON.parse(await this.#persist(`/control/${name}`, () => ({ body: '{}' })));
  }

  async #evidence() {
    const ofLedger = `LIKE '${this.ledger.name}-%'`;
    const effects = new Map();
    for (const row of await this.query(`SELECT event_id, at FROM effects WHERE event_id ${ofLedger}`)) {
      effects.set(row.event_id, [...(effects.get(row.event_id) ?? []), row.at]);
    }
    const orders = await this.query(`SELECT batch FROM orders WHERE batch ${ofLedger}`);
    const failed = await this.ask('failed');
    return {
      effects,
      orders: new Set(orders.map((row) => row.batch)),
      failed: { events: new Set(failed.events), messages: new Set(failed.messages) },
      deaths: this.instances.flatMap((instance) => instance.deaths.splice(0)),
    };
  }
}
