import { setTimeout as sleep } from 'node:timers/promises';
import { SqliteDialect } from '../../src/database/dialects/sqlite.js';
import { waitFor } from '../support/app.js';
import { databaseKind, itOnSqlite, onRealServer } from '../support/database.js';
import { dialect, hooks, range, Stage, useStage, type Instance } from './stage.js';

const MIB = 1024 * 1024;
const onMysql = dialect === 'mysql' ? describe : describe.skip;

onRealServer("an emit that repeats a key in the caller's transaction", () => {
  const stage = useStage();

  it('holds up no other emit', async () => {
    const app = await stage.start(await stage.database(), { sends: true, webhooks: { worker: false } });
    await app.endpoints.create({ url: (await stage.partner()).receiver().url });
    const emit = (options = {}) => app.dispatcher.emit('a', null, options);
    const first = await emit({ idempotencyKey: 'k' });
    await app.dataSource.transaction(async (manager) => {
      const events = ['k', 'new', 'new'].map((idempotencyKey) => ({ type: 'a', data: null, idempotencyKey }));
      const results = await app.dispatcher.emitMany(events, { manager });
      expect(results).toEqual([first, results[1], results[1]]);
      const others = Promise.all([emit(), emit({ idempotencyKey: 'other' }), emit({ idempotencyKey: 'k' })]);
      expect(await Promise.race([others, sleep(5_000, 'held up', { ref: false })])).toHaveLength(3);
    });
    expect((await app.deliveries.list()).items).toHaveLength(4);
  });
});

onMysql("MySQL's max_allowed_packet", () => {
  const stage = new Stage();
  let app: Instance;

  beforeAll(async () => {
    app = await stage.start(await stage.database(), {
      sends: true,
      webhooks: { worker: false },
    });
    await app.endpoints.create({ url: (await stage.partner()).receiver().url });
  });
  afterAll(() => stage.clear());

  it('does not limit a batch of events that each fit', async () => {
    const events = range(10).map(() => ({ type: 'a', data: 'x'.repeat(MIB - 100) }));
    await app.dispatcher.emitMany(events);
    await app.dataSource.transaction((manager) => app.dispatcher.emitMany(events, { manager }));
    expect((await app.deliveries.list()).items).toHaveLength(20);
  });
});

onMysql('MySQL and MariaDB', () => {
  const stage = useStage();

  it('store the neighbours of an event that breaks a constraint', async () => {
    const app = await stage.start(await stage.database(), { sends: true, webhooks: { worker: false } });
    await app.endpoints.create({ url: (await stage.partner()).receiver().url });
    await app.dataSource.query("ALTER TABLE hookline_deliveries ADD CHECK (type <> 'poison')");
    const results = await Promise.allSettled(['a', 'poison', 'a'].map((type) => app.dispatcher.emit(type, null)));
    expect(results.map(({ status }) => status)).toEqual(['fulfilled', 'rejected', 'fulfilled']);
  });

  (databaseKind === 'mariadb' ? it : it.skip)(
    "report a key newer than the caller's snapshot as contention",
    async () => {
      const app = await stage.start(await stage.database(), { sends: true, webhooks: { worker: false } });
      const emit = (options = {}) => app.dispatcher.emit('a', null, { idempotencyKey: 'k', ...options });
      const work = app.dataSource.transaction(async (manager) => {
        await manager.query('SET SESSION innodb_snapshot_isolation = ON');
        await manager.query('SELECT * FROM hookline_meta');
        await emit();
        await emit({ manager });
      });
      await expect(work).rejects.toMatchObject({ failure: 'contention', code: 'ER_CHECKREAD' });
    },
  );

  it("keep the app's pool options from the module's own pool", async () => {
    const typeCast = (field, next) => (field.type === 'BLOB' ? field.string('utf8') : next());
    const extra = { waitForConnections: false, resetOnRelease: true, typeCast };
    const app = await stage.start(await stage.database(), { typeorm: { extra }, webhooks: { worker: false } });
    await Promise.all(range(20).map(() => app.events.sources()));
    await app.post({ id: 'e1', type: 'a' });
    expect(Buffer.isBuffer((await app.find('e1')).rawBody)).toBe(true);
    // A trigger shows a setting of the connection that fires it.
    await app.dataSource.query(`
      CREATE TRIGGER note_wait BEFORE UPDATE ON hookline_sources FOR EACH ROW
      SET NEW.retention_ms = @@innodb_lock_wait_timeout`);
    await app.events.pause('shop');
    expect(await app.dataSource.query('SELECT retention_ms FROM hookline_sources')).toEqual([{ retention_ms: '1' }]);
  });
});

describe('SQLite', () => {
  const stage = useStage();

  it('lends its connection to TypeORM 0.3.26, which calls the driver without `new`', () => {
    const databaseConnection = { prepare: (text: string) => ({ safeIntegers: () => text }) };
    const { driver } = new SqliteDialect().ownOptions({ driver: { databaseConnection } } as never) as { driver: any };
    expect([driver().prepare('one'), new driver().prepare('two')]).toEqual(['one', 'two']);
  });

  itOnSqlite('keeps order when the app reads integers as BigInt', async () => {
    const handled: string[] = [];
    const app = await stage.start(await stage.database(), {
      typeorm: { prepareDatabase: (connection) => connection.defaultSafeIntegers() } as object,
      source: { orderingKey: () => 'one' },
      controllers: [hooks(({ id }) => sleep(id === 'e0' ? 100 : 0).then(() => handled.push(id)))],
    });
    await app.events.pause('shop');
    for (const n of range(3)) await app.post({ id: `e${n}`, type: 'a' });
    await app.events.resume('shop');
    await app.drain();
    expect(handled).toEqual(['e0', 'e1', 'e2']);
  });
});

const onPostgresServer = databaseKind === 'postgres' ? describe : describe.skip;

onPostgresServer('PostgreSQL', () => {
  const stage = useStage();

  it("keeps the app's timeouts from the module's own pool", async () => {
    const extra = { statement_timeout: 300, query_timeout: 300 };
    const database = await stage.database();
    const app = await stage.start(database, { typeorm: { extra }, webhooks: { worker: false } });
    const { pausing } = await (
      await stage.connect(database)
    ).transaction(async (manager) => {
      await manager.query('LOCK TABLE hookline_sources');
      const pausing = Promise.allSettled([app.events.pause('shop')]);
      await sleep(500);
      return { pausing };
    });
    expect(await pausing).toMatchObject([{ status: 'fulfilled' }]);
  });

  it('calls an event stale when its claim began before the newer one was stored as processed', async () => {
    const seen: [string, boolean][] = [];
    const app = await stage.start(await stage.database(), {
      source: { orderingKey: () => 'k', version: ({ payload }) => payload.version } as object,
      controllers: [
        hooks(async ({ id, stale }) => {
          seen.push([id, stale]);
          if (id !== 'new') return;
          await app.dataSource.query(SLOW_CLAIMS);
          await app.post({ id: 'old', type: 'a', version: 1 });
          await sleep(100);
        }),
      ],
    });
    await app.post({ id: 'new', type: 'a', version: 2 });
    await waitFor(() =>
      expect(seen).toEqual([
        ['new', false],
        ['old', true],
      ]),
    );
  });
});

/** Widens the moment between a claim's snapshot and its row lock. */
const SLOW_CLAIMS = `
  ALTER TABLE hookline_sources RENAME TO real_sources;
  CREATE FUNCTION slowly() RETURNS int STABLE LANGUAGE plpgsql AS $$
    BEGIN IF current_query() LIKE '%SKIP LOCKED%' THEN PERFORM pg_sleep(0.3); END IF; RETURN 0; END $$;
  CREATE VIEW hookline_sources AS SELECT name, paused + slowly() AS paused, retention_ms FROM real_sources`;
