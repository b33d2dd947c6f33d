import { webhookMigrations } from 'nestjs-hookline';
import pg from 'pg';
import type { DataSource } from 'typeorm';
import { hookline } from '../cli/terminal.js';
import type { TestDatabase } from '../support/database.js';
import { removeServers, startPgBouncer, startPostgres } from '../support/servers.mjs';
import { tablesOf } from './contents.js';
import { createFirstFormat, direct, onPostgres, reachedBy, transactional } from './server.js';
import { useStage, type Instance } from './stage.js';

async function expectToHandle(app: Instance) {
  expect(await app.post({ id: 'e1', type: 'a' })).toBe(200);
  await app.drain();
  expect(await app.statuses()).toEqual({ e1: 'processed' });
}

onPostgres('behind a pooler in transaction mode', () => {
  const stage = useStage();
  afterAll(removeServers);

  it("claims without JIT compilation, and leaves no setting in the app's sessions", async () => {
    const database = direct(await stage.database());
    const pooler = await startPgBouncer({ url: database.url! }, { settings: { default_pool_size: 1 } });
    stage.defer(pooler.stop);
    const app = await stage.start(reachedBy(database, { port: String(pooler.port) }), { sends: true });
    await app.dataSource.query(`
      CREATE TABLE claims (jit text);
      CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO claims VALUES (current_setting('jit')); RETURN NEW; END $$;
      CREATE TRIGGER note BEFORE UPDATE ON hookline_events FOR EACH ROW
        WHEN (OLD.lease IS NULL AND NEW.lease IS NOT NULL) EXECUTE FUNCTION note()`);
    await app.events.pause('shop');
    await app.post({ id: 'e1', type: 'a' });
    await app.events.resume('shop');
    await app.endpoints.create({ url: (await stage.partner()).receiver().url });
    await app.dispatcher.emit('a', null, { orderingKey: 'k' });
    await app.drain();
    expect(await app.monitor.stats()).toMatchObject({ events: { processed: 1 }, deliveries: { succeeded: 1 } });
    expect(await app.dataSource.query('SELECT DISTINCT jit FROM claims')).toEqual([{ jit: 'off' }]);
    // The pooler itself sets the others.
    const settings = `SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('client_encoding', 'application_name')`;
    expect(await app.dataSource.query(settings)).toEqual([]);
  });
});

onPostgres('pg-native', () => {
  const stage = useStage();

  /** As node-postgres offers it when pg-native is installed. */
  class NativeClient extends pg.Client {
    native = {};
  }
  const driver = { ...pg, native: { ...pg, Client: NativeClient } };

  it('stops the start, with the setting that avoids it', async () => {
    const database = await stage.database();
    await expect(stage.context(await stage.connect(database, { driver, nativeDriver: {} }), {})).rejects.toThrow(
      /uses pg-native.*`nativeDriver: false`/,
    );
    await expectToHandle(await stage.start(database, { typeorm: { driver, nativeDriver: false } as object }));
  });
});

onPostgres("Supabase's API roles", () => {
  const stage = useStage();
  const API_ROLES = ['anon', 'authenticated', 'service_role'];
  // Roles belong to the whole server, so these tests have their own.
  let server: TestDatabase;
  let admin: DataSource;

  beforeAll(async () => {
    const { url } = await startPostgres({ fsync: false });
    server = { url, options: { type: 'postgres', url } } as TestDatabase;
  }, 120_000);
  afterAll(removeServers);

  beforeEach(async () => {
    admin = await stage.connect(server, { migrations: webhookMigrations });
    const roles = [...API_ROLES, 'authenticator', 'app'].join();
    await admin.query(`
      CREATE ROLE anon; CREATE ROLE authenticated; CREATE ROLE service_role; CREATE USER app;
      CREATE USER authenticator NOINHERIT IN ROLE ${API_ROLES};
      GRANT USAGE ON SCHEMA public TO PUBLIC`);
    for (const kind of ['TABLES', 'SEQUENCES', 'FUNCTIONS'])
      await admin.query(`ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT ALL ON ${kind} TO ${API_ROLES}`);
    stage.defer(() => admin.query(`DROP SCHEMA public CASCADE; CREATE SCHEMA public; DROP ROLE ${roles}`));
  });

  const rightsOf = async (role: string) =>
    (
      await admin.query(
        `SELECT relname AS name FROM pg_class WHERE relname LIKE 'hookline%' AND CASE relkind
           WHEN 'r' THEN has_table_privilege($1, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER, REFERENCES')
           WHEN 'S' THEN has_sequence_privilege($1, oid, 'USAGE, SELECT, UPDATE') END
         UNION SELECT proname FROM pg_proc WHERE proname LIKE 'hookline%' AND has_function_privilege($1, oid, 'EXECUTE')`,
        [role],
      )
    ).map(({ name }) => name);

  const startAs = (username: string, migrate: boolean) =>
    stage.start(reachedBy(server, { username }), { webhooks: { migrate }, controllers: [transactional(() => {})] });

  const WAYS: Record<string, (from: number) => Promise<unknown>> = {
    'the module': () => stage.context(admin, { worker: false }),
    'hookline migrate': () => hookline(['migrate', '--database-url', server.url!]),
    'hookline sql': async (from) => admin.query((await hookline(['sql', 'postgres', '--from', `${from}`])).stdout),
    webhookMigrations: () => admin.runMigrations(),
  };

  it.each(Object.keys(WAYS).flatMap((way) => [[way, 0] as const, [way, 1] as const]))(
    'lose their rights through %s from format %i',
    async (way, from) => {
      await admin.query('CREATE TABLE hookline_of_the_app (id int)');
      if (from === 1) await createFirstFormat(admin);
      await WAYS[way](from);
      expect(await tablesOf(admin)).toContain('hookline_events');
      for (const role of API_ROLES) expect(await rightsOf(role)).toEqual(['hookline_of_the_app']);
    },
  );

  it('leave a role that was granted the tables able to close events', async () => {
    await createFirstFormat(admin);
    await admin.query('GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO app');
    await admin.runMigrations();
    await expectToHandle(await startAs('app', false));
  });

  it.each([
    ['service_role', 'ALTER ROLE service_role LOGIN'],
    ['app', 'GRANT service_role TO app'],
  ])("leave service_role's rights to an app that logs in as %s", async (username, setUp) => {
    await admin.query(setUp);
    await admin.runMigrations();
    await expectToHandle(await startAs(username, false));
    expect(await rightsOf('anon')).toEqual([]);
  });

  it('leave one of them its own tables', async () => {
    await admin.query(`
      ALTER ROLE authenticated LOGIN; GRANT CREATE ON SCHEMA public TO authenticated;
      ALTER DEFAULT PRIVILEGES FOR ROLE authenticated IN SCHEMA public GRANT ALL ON TABLES TO anon`);
    await expectToHandle(await startAs('authenticated', true));
    expect(await rightsOf('anon')).toEqual([]);
  });
});
