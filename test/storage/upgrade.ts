import { webhookMigrations } from 'nestjs-hookline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { DataSource } from 'typeorm';
import { hookline } from '../cli/terminal.js';
import { waitFor } from '../support/app.js';
import { databaseKind, onRealServer } from '../support/database.js';
import { structureOf } from './contents.js';
import { createFirstFormat, onMysql } from './server.js';
import { dialect, range, useStage } from './stage.js';

const formatOf = async (dataSource: DataSource) =>
  Number((await dataSource.query("SELECT value FROM hookline_meta WHERE name = 'format'"))[0].value);
const storeRequest = (dataSource: Pick<DataSource, 'query'>, id: string) =>
  dataSource.query(`INSERT INTO hookline_requests (id, headers, params) VALUES ('${id}', '{}', '{}')`);

/** What a rewrite of a table changes. */
const STORAGE = {
  postgres: "SELECT relname, relfilenode FROM pg_class WHERE relname LIKE 'hookline%'",
  mysql: `SELECT name, space FROM information_schema.${databaseKind === 'mariadb' ? 'innodb_sys_tables' : 'innodb_tables'}
    WHERE name LIKE CONCAT(DATABASE(), '/hookline%')`,
  sqlite: "SELECT name, rootpage FROM sqlite_master WHERE name LIKE 'hookline%'",
}[dialect];

describe('the upgrade from the first format', () => {
  const stage = useStage();

  async function firstFormat() {
    const database = await stage.database();
    const dataSource = await stage.connect(database, { migrations: webhookMigrations });
    await createFirstFormat(dataSource);
    await storeRequest(dataSource, 'old');
    return { database, dataSource };
  }

  async function printedUpgrade() {
    const { stdout } = await hookline(['sql', dialect, '--from', '1']);
    return stdout.trim().split(/;\n(?=[A-Z]+ )(?<!\n {2}.*;\n)/);
  }

  it('rewrites no table', async () => {
    const { dataSource } = await firstFormat();
    const before = await dataSource.query(STORAGE);
    await stage.context(dataSource, { worker: false });
    expect(before.length).toBeGreaterThan(10);
    expect(await dataSource.query(STORAGE)).toEqual(expect.arrayContaining(before));
    expect(await formatOf(dataSource)).toBe(2);
  });

  it('is undone by `down`, and done again by `hookline sql --from 1`', async () => {
    const { dataSource } = await firstFormat();
    // TypeORM makes its own table.
    await dataSource.showMigrations();
    const first = await structureOf(dataSource);
    await dataSource.runMigrations();
    const second = await structureOf(dataSource);
    expect(second).not.toEqual(first);
    await dataSource.undoLastMigration();
    expect([await formatOf(dataSource), await structureOf(dataSource)]).toEqual([1, first]);

    const runner = dataSource.createQueryRunner();
    for (const statement of await printedUpgrade()) await runner.query(statement);
    await runner.release();
    expect([await formatOf(dataSource), await structureOf(dataSource)]).toEqual([2, second]);
    expect(await dataSource.query('SELECT id FROM hookline_requests')).toHaveLength(1);
  });

  it.each(['3', 'one', '1.5'])('is not printed from format %s', async (from) => {
    expect(await hookline(['sql', dialect, '--from', from])).toMatchObject({
      code: 2,
      stdout: '',
      stderr: expect.stringContaining("--from must be the tables' format"),
    });
  });

  onMysql('on MySQL and MariaDB', () => {
    it('goes on after being cut off at any statement', async () => {
      const { dataSource } = await firstFormat();
      await dataSource.runMigrations();
      const second = await structureOf(dataSource);
      const statements = await printedUpgrade();
      for (const count of range(statements.length)) {
        const runner = dataSource.createQueryRunner();
        await new webhookMigrations[1]().down(runner);
        for (const statement of statements.slice(0, count)) await runner.query(statement);
        await runner.release();
        await (await stage.context(dataSource, { worker: false })).close();
        expect([await formatOf(dataSource), await structureOf(dataSource)]).toEqual([2, second]);
      }
    });
  });

  onRealServer('while a long transaction holds a table', () => {
    const WAITING = {
      postgres:
        'SELECT 1 FROM pg_locks WHERE NOT granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())',
      mysql: "SELECT 1 FROM information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE 'Waiting for table%'",
    }[dialect as 'postgres' | 'mysql'];

    it.each([
      ['the module', 'hookline_requests'],
      ['the module', 'hookline_endpoints'],
      ['webhookMigrations', 'hookline_endpoints'],
    ])('lets traffic pass, and is finished by %s once %s is free', async (way, table) => {
      const { dataSource } = await firstFormat();
      const { upgrading } = await dataSource.transaction(async (manager) => {
        await manager.query(`SELECT * FROM ${table}`);
        const upgrading =
          way === 'the module' ? stage.context(dataSource, { worker: false }) : dataSource.runMigrations();
        const traffic = async () => {
          for (const n of range(2)) {
            await waitFor(async () => (await dataSource.query(WAITING)).length > 0, { interval: 5 });
            await dataSource.query('SELECT * FROM hookline_endpoints');
            await storeRequest(dataSource, `live${n}`);
          }
          return 'passed';
        };
        expect(await Promise.race([traffic(), upgrading, sleep(20_000, 'held up', { ref: false })])).toBe('passed');
        return { upgrading };
      });
      await upgrading;
      expect(await formatOf(dataSource)).toBe(2);
    });
  });
});
