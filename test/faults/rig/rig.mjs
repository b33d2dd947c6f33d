import { execFileSync } from 'node:child_process';
import { createHmac } from 'node:crypto';
import { mkdtempSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import pg from 'pg';
import { startPostgres, startRedis } from '../../support/servers.mjs';
import { Customers, ENDPOINT_SECRET } from './customers.mjs';
import { Instance } from './instance.mjs';
import { Ledger } from './ledger.mjs';
import { DatabaseProxy } from './proxy.mjs';
import { HOST, now, post, seeded, sleep, times, until } from './tools.mjs';

const SECRET = 'fault-suite-secret';
const ADAPTERS = ['express', 'fastify', 'express'];
const PADDING = 'x'.repeat(400);
const GIVE_UP_MS = 90_000;

export const LOAD_TYPES = times(12, (index) => `load.${index}`);
/** Their endpoints give up soon, so that a misbehaving one does not take minutes to fail. */
export const HASTY_TYPES = times(5, (index) => `hasty.${index}`);
export const SPARE_TYPE = 'spare';

export function signed(body) {
  const time = Math.floor(Date.now() / 1000);
  const signature = createHmac('sha256', SECRET).update(`${time}.`).update(body).digest('hex');
  return { body, headers: { 'x-signature': `t=${time},v1=${signature}` } };
}

export function requestFor({ id, type, key, behaviour, pid, padding = PADDING }) {
  return signed(JSON.stringify({ id, type, key, behaviour, pid, padding }));
}

/** PostgreSQL behind a proxy, Redis, three app processes and the customers' endpoints, all on loopback. */
export class Rig {
  proxy = new DatabaseProxy();
  customers = new Customers();
  instances = [];
  closed = false;
  #scenarios = 0;

  constructor(parentFolder, appWith) {
    this.folder = mkdtempSync(join(parentFolder, 'rig-'));
    this.journal = join(this.folder, 'journal');
    this.appWith = appWith;
  }

  /** Opens a new ledger. `instances` holds settings for each of the three. */
  async begin({ name, instances = [], mutation }, seed) {
    const app = await this.appWith(mutation);
    const isNew = !this.postgres;
    if (isNew) await this.#startServers();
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

  async query(text, values) {
    const client = new pg.Client(this.postgres.url);
    await client.connect();
    try {
      return (await client.query(text, values)).rows;
    } finally {
      await client.end();
    }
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

  async restartPostgres(how, meanwhile) {
    await this.postgres[how]();
    await meanwhile();
    // After a crash it refuses to start until the last of its old processes has gone.
    const starts = async () => (await Promise.allSettled([this.postgres.start()]))[0].status === 'fulfilled';
    await until('PostgreSQL to start', starts, { everyMs: 100 });
  }

  /** Stops a server's processes for as long as `meanwhile` takes. */
  async freeze({ pid }, meanwhile) {
    process.kill(pid, 'SIGSTOP');
    const rows = execFileSync('ps', ['-A', '-o', 'pid=,ppid='], { encoding: 'utf8' }).trim().split('\n');
    const children = rows.map((row) => row.trim().split(/\s+/).map(Number)).filter(([, parent]) => parent === pid);
    for (const [child] of children) process.kill(child, 'SIGSTOP');
    try {
      return await meanwhile();
    } finally {
      for (const [each] of [...children, [pid]]) process.kill(each, 'SIGCONT');
    }
  }

  async close() {
    this.closed = true;
    for (const instance of this.instances) instance.remove();
    this.proxy.close();
    this.customers.close();
    await Promise.all([this.postgres?.kill(), this.redis?.kill()]);
  }

  async #startServers() {
    writeFileSync(this.journal, '');
    // Killing a process loses nothing that it has written, so syncing would only add the disk's noise to the times.
    [this.postgres, this.redis] = await Promise.all([startPostgres({ fsync: false }), startRedis()]);
    await this.proxy.listen(this.postgres.port);
    await this.customers.listen((arrival) => this.ledger.arrived(arrival));
    // No unique key on effects: a repeat must show, not be refused.
    await this.query('CREATE TABLE effects (event_id text, at float8); CREATE TABLE orders (batch text PRIMARY KEY)');
    const shared = {
      databaseUrl: `postgres://postgres@${HOST}:${this.proxy.port}/postgres`,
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
    const ofLedger = [`${this.ledger.name}-%`];
    const effects = await this.query(
      'SELECT event_id, array_agg(at) AS times FROM effects WHERE event_id LIKE $1 GROUP BY event_id',
      ofLedger,
    );
    const orders = await this.query('SELECT batch FROM orders WHERE batch LIKE $1', ofLedger);
    const failed = await this.ask('failed');
    return {
      effects: new Map(effects.map((row) => [row.event_id, row.times])),
      orders: new Set(orders.map((row) => row.batch)),
      failed: { events: new Set(failed.events), messages: new Set(failed.messages) },
      deaths: this.instances.flatMap((instance) => instance.deaths.splice(0)),
    };
  }
}
