// The app under test. It uses only the package's public interface, and notes each handler run in a journal.
import { Body, Controller, Module, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import {
  ProcessedEventsRepository,
  Webhook,
  WebhookDeliveries,
  WebhookDispatcher,
  WebhookEndpoints,
  WebhookHandler,
  WebhookMonitor,
  WebhooksModule,
  WebhookSource,
  WebhookTransaction,
  type Duration,
  type WebhookEvent,
} from 'nestjs-hookline';
import { openSync, writeSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { DataSource, type EntityManager } from 'typeorm';

const config = JSON.parse(process.argv[2]!);
const isPostgres = config.databaseUrl.startsWith('postgres:');
const POOL_SIZE = 10;
const RETRY_SCHEDULE: Duration[] = ['100ms', '500ms', ...Array<Duration>(10).fill('1s')];
const HASTY_TIMEOUT_MS = 1_000;

// Appends are atomic and outlive kill -9, so the file holds every run of every process.
const journal = openSync(config.journal, 'a');
const now = () => Number(process.hrtime.bigint()) / 1e6;
const note = (what: string, id: string) => writeSync(journal, `${what} ${id} ${process.pid} ${now()}\n`);
const forever = () => new Promise(() => {});

const stalled: (() => void)[] = [];

async function handle({ id, payload, attempt }: WebhookEvent, manager?: EntityManager) {
  const write = () => manager?.query(`INSERT INTO effects VALUES (${isPostgres ? '$1, $2' : '?, ?'})`, [id, now()]);
  const behaviour = (payload.pid ?? process.pid) === process.pid ? payload.behaviour : undefined;
  note('start', id);
  await write();
  if (behaviour === 'slow') await sleep(300);
  if (behaviour === 'throw' || (behaviour === 'throw-once' && attempt === 1)) throw new Error('As asked.');
  if (behaviour === 'hang') await forever();
  if (behaviour === 'hang-in-query') await manager!.query('SELECT pg_sleep(60)');
  if (behaviour === 'slow-query') await manager!.query('SELECT pg_sleep(1.5)');
  if (behaviour === 'late-write' && attempt === 1) {
    await sleep(HASTY_TIMEOUT_MS * 1.5);
    await Promise.allSettled([write()]);
    return void note('late', id);
  }
  if (behaviour === 'stall') {
    note('stall', id);
    await new Promise<void>((resume) => stalled.push(resume));
  }
  if (behaviour === 'crash') {
    note('crash', id);
    process.kill(process.pid, 'SIGKILL');
  }
  if (behaviour === 'freeze-at-commit') manager!.queryRunner!.data.freezes = id;
  note('end', id);
}

function controllerFor(source: string) {
  @Controller(source)
  @WebhookSource(source)
  class Handlers {
    @WebhookHandler('plain')
    plain(event: WebhookEvent) {
      return handle(event);
    }

    @WebhookHandler(['transactional', 'transactional.first'])
    transactional(@Webhook() event: WebhookEvent, @WebhookTransaction() manager: EntityManager) {
      return handle(event, manager);
    }

    /** With this still to run, the transaction before it marks progress, and does not close the event. */
    @WebhookHandler('transactional.first')
    second() {}
  }
  return Handlers;
}

class RolledBack extends Error {}

/** Says whether the order is new. */
async function addOrder(manager: EntityManager, batch: string): Promise<boolean> {
  return isPostgres
    ? (await manager.query('INSERT INTO orders VALUES ($1) ON CONFLICT DO NOTHING RETURNING 1', [batch])).length > 0
    : (await manager.query('INSERT IGNORE INTO orders VALUES (?)', [batch])).affectedRows > 0;
}

@Controller('control')
class Control {
  constructor(
    private readonly db: DataSource,
    private readonly dispatcher: WebhookDispatcher,
    private readonly endpoints: WebhookEndpoints,
    private readonly events: ProcessedEventsRepository,
    private readonly deliveries: WebhookDeliveries,
    private readonly monitor: WebhookMonitor,
  ) {
    db.subscribers.push({
      beforeTransactionCommit({ queryRunner }) {
        if (!queryRunner.data.freezes) return;
        note('freeze', queryRunner.data.freezes);
        process.kill(process.pid, 'SIGSTOP');
      },
    });
  }

  /** Safe to repeat: by idempotency keys outside a transaction, and by the `orders` row inside one. */
  @Post('emit')
  async emit(@Body() { batch, mode, messages }: any) {
    const events = messages.map(({ name, type, key }: any) => ({
      type,
      data: { name, text: 'Grüße 🙂'.repeat(20) },
      orderingKey: key,
      idempotencyKey: mode === 'alone' ? name : undefined,
    }));
    if (mode === 'alone') return this.dispatcher.emitMany(events);
    try {
      return await this.db.transaction(async (manager) => {
        const results = (await addOrder(manager, batch)) ? await this.dispatcher.emitMany(events, { manager }) : [];
        if (mode === 'rollback') throw new RolledBack();
        return results;
      });
    } catch (error) {
      if (error instanceof RolledBack) return [];
      throw error;
    }
  }

  @Post('endpoint')
  endpoint(@Body() endpoint: any) {
    return this.endpoints.create({ ...endpoint, profile: 'traced' });
  }

  @Post('stats')
  async stats() {
    return this.monitor.stats();
  }

  @Post('memory')
  memory() {
    return { peakMiB: Math.round(process.resourceUsage().maxRSS / 1024) };
  }

  @Post('failed')
  async failed() {
    const all = async (list: (filter: any) => Promise<any>, cursor?: string): Promise<any[]> => {
      const { items, nextCursor } = await list({ status: 'failed', cursor });
      return nextCursor ? [...items, ...(await all(list, nextCursor))] : items;
    };
    return {
      events: (await all((filter) => this.events.list(filter))).map((event) => event.eventId),
      messages: (await all((filter) => this.deliveries.list(filter))).map((delivery) => delivery.messageId),
    };
  }

  @Post('resume')
  resume() {
    for (const resume of stalled.splice(0)) resume();
    return {};
  }

  /** Answers once it holds the whole pool. */
  @Post('exhaust')
  async exhaust(@Body() { ms }: any) {
    const runners = Array.from({ length: POOL_SIZE }, () => this.db.createQueryRunner());
    const connected = Promise.allSettled(runners.map((runner) => runner.connect()));
    setTimeout(() => runners.forEach((runner) => runner.connect().then(() => runner.release(), Boolean)), ms);
    return { held: (await connected).filter(({ status }) => status === 'fulfilled').length };
  }
}

const source = { scheme: 'hmac-timestamped', secret: config.secret } as const;

@Module({
  imports: [
    TypeOrmModule.forRoot({
      type: isPostgres ? 'postgres' : 'mariadb',
      url: config.databaseUrl,
      poolSize: POOL_SIZE,
      extra: isPostgres ? { query_timeout: config.queryTimeoutMs } : {},
      retryAttempts: 100,
      retryDelay: 200,
    }),
    WebhooksModule.forRoot({
      worker: config.worker,
      sources: {
        main: { ...source, retrySchedule: RETRY_SCHEDULE, orderingKey: (event) => event.payload.key },
        hasty: { ...source, retrySchedule: ['100ms', '100ms'], handlerTimeout: `${HASTY_TIMEOUT_MS}ms` },
      },
      outbound: {
        encryptionKey: Buffer.alloc(32, 7).toString('base64'),
        connection: { host: '127.0.0.1', port: config.redisPort },
        allowHttp: true,
        allowNetworks: ['127.0.0.1/32'],
        retrySchedule: RETRY_SCHEDULE,
        profiles: { traced: { headers: () => ({ 'x-pid': String(process.pid) }) } },
      },
    }),
  ],
  controllers: [controllerFor('main'), controllerFor('hasty'), Control],
})
class AppModule {}

process.on('disconnect', () => process.exit(1));
const adapter =
  config.adapter === 'fastify'
    ? new (await import('@nestjs/platform-fastify')).FastifyAdapter()
    : new (await import('@nestjs/platform-express')).ExpressAdapter();
const app = await NestFactory.create(AppModule, adapter, { logger: ['warn', 'error', 'fatal'] });
await app.enableShutdownHooks().listen(0, '127.0.0.1');
process.send!({ port: app.getHttpServer().address().port, clockMs: Date.now() });
