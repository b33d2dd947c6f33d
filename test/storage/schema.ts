import { Controller } from '@nestjs/common';
import { TypeOrmModule } from '@nestjs/typeorm';
import {
  ProcessedEventsRepository,
  WebhookHandler,
  webhookMigrations,
  webhookMigrationsFor,
  WebhooksModule,
  WebhookTransaction,
} from 'nestjs-hookline';
import { randomBytes } from 'node:crypto';
import { AbstractLogger, DefaultNamingStrategy, EntitySchema, EventSubscriber, type EntityManager } from 'typeorm';
import { SOURCE, structureOf, tablesOf } from './contents.js';
import { dialect, range, Stage, type Instance } from './stage.js';

const stage = new Stage();
const exceptSqlite = dialect === 'sqlite' ? it.skip : it;
const ours = (tables: string[]) => tables.filter((table) => table.startsWith('hookline_'));

async function expectToReceive(app: Instance) {
  expect(await app.post({ id: 'e1', type: 'a' })).toBe(200);
  await app.drain();
  expect(await app.find('e1')).toMatchObject({ status: 'processed', payload: { id: 'e1' } });
}

async function expectToSend(app: Instance) {
  const receiver = (await stage.partner()).receiver();
  await app.endpoints.create({ url: receiver.url });
  await app.dispatcher.emit('a', 1, { orderingKey: 'k' });
  await app.drain();
  expect(receiver.data).toEqual([1]);
  expect((await app.monitor.stats()).deliveries.succeeded).toBe(1);
}

describe('migrations', () => {
  afterEach(() => stage.clear());

  it('let ten instances start at once on an empty database', async () => {
    const database = await stage.sharedDatabase();
    const starts = await Promise.allSettled(range(10).map(() => stage.start(database)));
    expect(starts.filter(({ status }) => status === 'rejected')).toEqual([]);
    const { value: app } = starts[9] as PromiseFulfilledResult<Instance>;
    await expectToReceive(app);
    expect(await app.dataSource.query("SELECT name FROM hookline_meta WHERE name = 'format'")).toHaveLength(1);
  });

  it('are left to the app by migrate: false, which refuses an older format and accepts a newer one', async () => {
    const dataSource = await stage.connect(await stage.database(), { migrations: webhookMigrations });
    const list = async (migrate: boolean) => {
      const context = await stage.context(dataSource, { migrate, worker: false });
      return (
        await context
          .get(ProcessedEventsRepository)
          .list()
          .finally(() => context.close())
      ).items;
    };
    const setFormat = (value: number) =>
      dataSource.query(`UPDATE hookline_meta SET value = '${value}' WHERE name = 'format'`);

    await expect(list(false)).rejects.toThrow(/migrate is false\. Run `hookline migrate`, or add webhookMigrations/);
    expect(await tablesOf(dataSource)).toEqual([]);
    expect(await dataSource.runMigrations()).toHaveLength(webhookMigrations.length);
    expect(await list(false)).toEqual([]);
    expect(await dataSource.runMigrations()).toEqual([]);

    await setFormat(webhookMigrations.length - 1);
    await expect(list(false)).rejects.toThrow(/migrate is false/);
    await setFormat(webhookMigrations.length + 1);
    const newer = await structureOf(dataSource);
    expect([await list(false), await list(true)]).toEqual([[], []]);
    expect(await structureOf(dataSource)).toEqual(newer);

    for (let left = webhookMigrations.length; left > 0; left--) await dataSource.undoLastMigration();
    expect(ours(await tablesOf(dataSource))).toEqual([]);
  });

  it('can be taken over by the app after the module has made the tables', async () => {
    const app = await stage.start(await stage.database(), {
      typeorm: { migrations: webhookMigrations },
      webhooks: { worker: false },
    });
    await app.post({ id: 'e1', type: 'a' });
    expect(await app.dataSource.runMigrations()).toHaveLength(webhookMigrations.length);
    expect(await app.statuses()).toEqual({ e1: 'pending' });
  });

  (dialect === 'postgres' ? it : it.skip)("leave the app's lock_timeout to its later migrations", async () => {
    let seen;
    class Before1000000000000 {
      up = (runner) => runner.query("SET LOCAL lock_timeout = '7s'");
    }
    class After9000000000000 {
      up = async (runner) => (seen = await runner.query('SHOW lock_timeout'));
    }
    const migrations = [Before1000000000000, ...webhookMigrations, After9000000000000];
    await (await stage.connect(await stage.database(), { migrations })).runMigrations();
    expect(seen).toEqual([{ lock_timeout: '7s' }]);
  });
});

describe('where the tables go', () => {
  afterEach(() => stage.clear());

  exceptSqlite.each([true, false])('is `schema`, with migrate: %s', async (migrate) => {
    const database = await stage.database();
    const schema = `Hooks-${randomBytes(6).toString('hex')}`;
    const dataSource = await stage.connect(database, { migrations: webhookMigrationsFor({ schema }) });
    if (dialect === 'mysql') stage.defer(() => dataSource.query(`DROP DATABASE IF EXISTS \`${schema}\``));
    if (!migrate) {
      await expect(stage.context(dataSource, { schema, migrate })).rejects.toThrow(
        `webhookMigrationsFor({ schema: '${schema}' })`,
      );
      await dataSource.runMigrations();
    }
    const app = await stage.start(database, { sends: true, webhooks: { schema, migrate } });
    await expectToReceive(app);
    await expectToSend(app);
    expect(ours(await tablesOf(dataSource))).toEqual([]);
    expect(await tablesOf(dataSource, schema)).toContain('hookline_events');
  });

  (dialect === 'postgres' ? it : it.skip)("follows the data source's own schema", async () => {
    const app = await stage.start(await stage.database(), { typeorm: { schema: 'billing' } });
    await expectToReceive(app);
    expect(await tablesOf(app.dataSource, 'billing')).toContain('hookline_events');
    expect(await tablesOf(app.dataSource, 'public')).toEqual([]);
  });

  it('is the named data source', async () => {
    const database = await stage.database();
    const main = await stage.database();
    const app = await stage.start(main, {
      imports: [TypeOrmModule.forRoot({ ...database.options, name: 'hooks' })],
      webhooks: { dataSource: 'hooks' },
    });
    await expectToReceive(app);
    expect(await tablesOf(app.dataSource)).toEqual([]);
    expect(await tablesOf(app.get('hooksDataSource'))).toContain('hookline_events');
  });

  it('names the fix for an unknown data source, a bad schema and a second import', async () => {
    const unused = { options: { type: 'postgres' } };
    await expect(stage.context(unused, { dataSource: 'other' })).rejects.toThrow(
      "no TypeORM data source named 'other'",
    );
    await expect(stage.context(unused, { schema: 'a"; --' })).rejects.toThrow(/schema must be a name/);
    await expect(
      stage.context(unused, {}, { imports: [WebhooksModule.forRoot({ sources: { shop: SOURCE } })] }),
    ).rejects.toThrow(/imported more than once/);
  });

  exceptSqlite('is the primary, and no replica is read', async () => {
    // The replica is an empty database, so any read from it fails.
    const [primary, replica] = [await stage.database(), await stage.database()];
    const managers: EntityManager[] = [];
    @Controller('hooks')
    class Hooks {
      @WebhookHandler('*')
      handle(@WebhookTransaction() manager: EntityManager) {
        managers.push(manager);
      }
    }
    const replication = { master: { url: primary.url }, slaves: [{ url: replica.url }] };
    const app = await stage.start(primary, {
      sends: true,
      controllers: [Hooks],
      typeorm: { url: undefined, replication } as object,
    });
    await expectToReceive(app);
    await expectToSend(app);
    expect(managers).toHaveLength(1);
    expect(await tablesOf(await stage.connect(replica))).toEqual([]);
  });
});

describe("the app's TypeORM settings", () => {
  afterEach(() => stage.clear());

  const Note = new EntitySchema({ name: 'Note', columns: { id: { type: Number, primary: true } } });

  it('see nothing of the module', async () => {
    const seen: string[] = [];
    class Shouting extends DefaultNamingStrategy {
      tableName = (name: string) => `${name.toLowerCase()}_table`;
      columnName = (name: string) => `${name}_column`;
    }
    class Recorder extends AbstractLogger {
      writeLog = (_: unknown, messages: unknown) => void seen.push(JSON.stringify(messages));
    }
    @EventSubscriber()
    class Spy {
      beforeQuery = ({ query }) => void seen.push(query);
      afterLoad = (entity: object) => void seen.push(`Loaded ${JSON.stringify(entity)}`);
    }
    const app = await stage.start(await stage.database(), {
      sends: true,
      typeorm: {
        entities: [Note],
        subscribers: [Spy],
        synchronize: true,
        dropSchema: true,
        entityPrefix: 'app_',
        namingStrategy: new Shouting(),
        logging: 'all',
        logger: new Recorder('all'),
        maxQueryExecutionTime: 0.001,
      },
    });
    const { dataSource } = app;
    expect(seen.splice(0).join()).toMatch(/^(?![^]*hookline_[emr])[^]*app_note_table/);
    await expectToReceive(app);
    await expectToSend(app);
    expect(seen).toEqual([]);

    expect(dataSource.entityMetadatas.map(({ name }) => name)).toEqual(['Note']);
    expect((await tablesOf(dataSource)).filter((table) => !table.startsWith('hookline_'))).toEqual(['app_note_table']);
    // What migration:generate would write.
    expect((await dataSource.driver.createSchemaBuilder().log()).upQueries).toEqual([]);
    await dataSource.synchronize();
    expect(await app.statuses()).toEqual({ e1: 'processed' });
  });
});
