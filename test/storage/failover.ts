import { setTimeout as sleep } from 'node:timers/promises';
import type { DataSource } from 'typeorm';
import { waitFor } from '../support/app.js';
import { onRealServer } from '../support/database.js';
import { direct, transactional } from './server.js';
import { dialect, range, useStage } from './stage.js';

const READ_ONLY = `SET SESSION ${dialect === 'postgres' ? 'CHARACTERISTICS AS ' : ''}TRANSACTION READ ONLY`;

/** A driver whose connections the test can turn read-only, as if they led to another node. */
async function demotableDriver() {
  const real = (await import(dialect === 'postgres' ? 'pg' : 'mysql2')).default;
  const open = new Set<any>();
  const demote = (connection: any) => new Promise((resolve) => connection.query(READ_ONLY, resolve));
  const node = { isReadOnly: false };
  const watched = (pool: any) => {
    return pool.on(dialect === 'postgres' ? 'connect' : 'connection', (connection: any) => {
      open.add(connection);
      if (node.isReadOnly) void demote(connection);
    });
  };
  const driver = {
    ...real,
    createPool: (options: object) => watched(real.createPool(options)),
    Pool: function (options: object) {
      return watched(new real.Pool(options));
    },
  };
  return { driver, node, demoteOpen: () => Promise.all([...open].map(demote)) };
}

const fillPool = (dataSource: DataSource) =>
  Promise.all(range(8).map(() => dataSource.query(`SELECT ${dialect === 'postgres' ? 'pg_sleep' : 'SLEEP'}(0.05)`)));

onRealServer('connections to a read-only node', () => {
  const stage = useStage();

  async function start(webhooks = {}) {
    const { driver, ...control } = await demotableDriver();
    const database = direct(await stage.database());
    await (await stage.connect(database)).query('CREATE TABLE effects (id varchar(20))');
    const app = await stage.start(database, {
      sends: true,
      typeorm: { driver, connectorPackage: 'mysql2' } as object,
      source: { retrySchedule: [] },
      webhooks,
      controllers: [transactional((manager, { id }) => manager.query(`INSERT INTO effects VALUES ('${id}')`))],
    });
    return { app, ...control };
  }

  it('are replaced in both pools once new ones reach the primary, while reads go on', async () => {
    const { app, node, demoteOpen } = await start();
    node.isReadOnly = true;
    await demoteOpen();
    await fillPool(app.dataSource);
    for (const n of range(3)) {
      expect(await app.post({ id: `refused${n}`, type: 'a' })).toBe(503);
      expect(await app.statuses()).toEqual({});
      await fillPool(app.dataSource);
    }
    node.isReadOnly = false;
    await sleep(600);

    expect(await Promise.all(range(20).map((n) => app.post({ id: `e${n}`, type: 'a' })))).toEqual(Array(20).fill(200));
    await app.drain();
    expect(Object.values(await app.statuses())).toEqual(Array(20).fill('processed'));
    expect(await app.dataSource.query('SELECT id FROM effects')).toHaveLength(20);
  });

  it("are all replaced after one refusal of an emit in the app's transaction", async () => {
    const { app, demoteOpen } = await start({ worker: false });
    await app.endpoints.create({ url: (await stage.partner()).receiver().url });
    await fillPool(app.dataSource);
    await sleep(600);
    await demoteOpen();
    const emit = () => app.dataSource.transaction((manager) => app.dispatcher.emit('a', null, { manager }));
    await expect(emit()).rejects.toThrow(/read.only/i);
    await Promise.all(range(8).map(emit));
    expect((await app.deliveries.list()).items).toHaveLength(8);
  });

  it('are noticed by an instance that only reads', async () => {
    const { app, demoteOpen } = await start({ worker: false });
    await demoteOpen();
    const readUntil = Date.now() + 5_200;
    await waitFor(() => app.statuses().then(() => Date.now() > readUntil), { interval: 200 });
    expect(await app.post({ id: 'e1', type: 'a' })).toBe(200);
  });
});
