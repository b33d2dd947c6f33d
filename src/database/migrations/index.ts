import type { MigrationInterface, QueryRunner } from 'typeorm';
import type { Dialect } from '../dialects/dialect.js';
import { dialectFor } from '../dialects/index.js';
import { Session } from '../session.js';
import { sql } from '../sql.js';
import { TABLE_PREFIX } from '../tables.js';
import { revokeApiRoles } from './api-roles.js';
import { closeEventProcedure, FIRST_FORMAT } from './first-format.js';
import { NEW_COLUMNS, newTables } from './second-format.js';

interface Migration {
  /** TypeORM orders migrations by the timestamp that ends their name. */
  readonly name: string;
  /** The last statement records the new version. */
  up(dialect: Dialect): string[];
  down(dialect: Dialect): string[];
}

/** The migration at index n gives format version n + 1. */
const MIGRATIONS: readonly Migration[] = [
  {
    name: 'HooklineFirstFormat1798848000000',
    up: (dialect) => [
      ...dialect.createSchema(),
      ...FIRST_FORMAT.flatMap((table) => dialect.createTable(table)),
      ...closeEventProcedure(dialect).map(({ create }) => create),
      `INSERT INTO ${dialect.qualify('hookline_meta')} (name, value) VALUES ('format', '1')`,
    ],
    down: (dialect) => [
      ...closeEventProcedure(dialect).map(({ drop }) => drop),
      ...FIRST_FORMAT.map((table) => `DROP TABLE IF EXISTS ${dialect.qualify(table.name)}`),
    ],
  },
  {
    name: 'HooklineSecondFormat1799107200000',
    up: (dialect) => [
      ...newTables(dialect).flatMap((table) => dialect.createTable(table)),
      ...revokeApiRoles(dialect),
      // Last, because on PostgreSQL the altered tables stay locked until the commit.
      ...dialect.addColumns(NEW_COLUMNS),
      `UPDATE ${dialect.qualify('hookline_meta')} SET value = '2' WHERE name = 'format'`,
    ],
    down: (dialect) => [
      // First, so that tables on which this was cut off do not pass for whole ones.
      `UPDATE ${dialect.qualify('hookline_meta')} SET value = '1' WHERE name = 'format'`,
      ...dialect.dropColumns(NEW_COLUMNS),
      ...newTables(dialect).map((table) => `DROP TABLE IF EXISTS ${dialect.qualify(table.name)}`),
    ],
  },
];

export const FORMAT_VERSION = MIGRATIONS.length;

/** The format of the stored tables, or 0 when there are none. */
export async function storedFormat(session: Session): Promise<number> {
  const { rights, tables } = session.dialect;
  if (!(await (rights?.hasTables(session) ?? session.runner.hasTable(`${TABLE_PREFIX}meta`)))) return 0;
  const [row] = await session.rows<{ value: string }>(sql`SELECT value FROM ${tables.meta} WHERE name = 'format'`);
  return Number(row?.value ?? 0);
}

/** Brings the tables up to `version`, and gives the format it found. */
export async function upgrade(session: Session, version = FORMAT_VERSION): Promise<number> {
  let found = await storedFormat(session);
  if (found >= version) return found;
  await session.dialect.withMigrationLock(session, async () => {
    found = await storedFormat(session);
    for (const migration of MIGRATIONS.slice(found, version)) await runAll(session, migration.up(session.dialect));
  });
  return found;
}

/** The statements that lead to the current format, by default from an empty database, for a TypeORM driver type. */
export function schemaSql(type: string, schema?: string, from = 0): string[] {
  const dialect = dialectFor({ type }, schema);
  return MIGRATIONS.slice(from).flatMap((migration) => migration.up(dialect));
}

/** TypeORM migrations for an app that sets `migrate: false` and a `schema`. */
export function webhookMigrationsFor({ schema }: { schema?: string }): (new () => MigrationInterface)[] {
  const sessionOn = (runner: QueryRunner): Session =>
    new Session(dialectFor(runner.connection.options, schema), runner, runner.isTransactionActive);

  return MIGRATIONS.map(
    (migration, index) =>
      class implements MigrationInterface {
        readonly name = migration.name;

        async up(runner: QueryRunner): Promise<void> {
          await upgrade(sessionOn(runner), index + 1);
        }

        async down(runner: QueryRunner): Promise<void> {
          const session = sessionOn(runner);
          await runAll(session, migration.down(session.dialect));
        }
      },
  );
}

/** TypeORM migrations for an app that sets `migrate: false`. Spread them into the data source's `migrations`. */
export const webhookMigrations: (new () => MigrationInterface)[] = webhookMigrationsFor({});

async function runAll(session: Session, statements: readonly string[]): Promise<void> {
  for (const statement of statements) await session.dialect.migrateBy(session, statement);
}
