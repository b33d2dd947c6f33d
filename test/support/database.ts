import { randomBytes } from 'node:crypto';
import { mkdtemp, rm } from 'node:fs/promises';
import { createRequire } from 'node:module';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { ConnectionOptions } from 'bullmq';
import { DataSource, type DataSourceOptions } from 'typeorm';

export type DatabaseKind = 'pglite' | 'postgres' | 'mysql' | 'mariadb' | 'sqlite';

export interface TestDatabase {
  /** For an empty database that no other test uses. */
  options: DataSourceOptions;
  kind: DatabaseKind;
  /** For child processes. Undefined on SQLite. */
  url?: string;
  /** The value for `outbound.connection`. */
  readonly queueConnection: ConnectionOptions;
  drop(): Promise<void>;
}

type Storage = Pick<TestDatabase, 'options' | 'url' | 'drop'>;

const { DATABASE_URL = '', REDIS_URL, UNPOOLED_PORT, EMBEDDED_POOL_URL = '', EMBEDDED_QUEUE_URL } = process.env;

export const databaseKind = kindOf(DATABASE_URL);

/** For races and anything else that needs two open transactions, which PGlite and SQLite cannot give. */
export const onRealServer = ['pglite', 'sqlite'].includes(databaseKind) ? describe.skip : describe;
/** The driver is installed only for a run on SQLite. */
export const itOnSqlite = databaseKind === 'sqlite' ? it : it.skip;
export const onRedis = REDIS_URL ? describe : describe.skip;

/** The same database without the run's pooler, if it has one, for whatever needs a session of its own. */
export function unpooled(url: string): string {
  return UNPOOLED_PORT ? Object.assign(new URL(url), { port: UNPOOLED_PORT }).href : url;
}

export async function createTestDatabase(): Promise<TestDatabase> {
  const storage = await createStorage();
  let dropped: Promise<void> | undefined;
  return {
    ...storage,
    kind: databaseKind,
    drop: () => (dropped ??= storage.drop()),
    // A getter, so that specs that only receive never load BullMQ.
    get queueConnection() {
      return REDIS_URL
        ? redisConnection(new URL(REDIS_URL))
        : postgresQueueConnection(databaseKind === 'postgres' ? storage.url : EMBEDDED_QUEUE_URL);
    },
  };
}

function kindOf(url: string): DatabaseKind {
  if (!url) return 'pglite';
  const kind = /^(postgres|mysql|mariadb|sqlite)(?:ql)?:/.exec(url)?.[1];
  if (!kind) throw new Error('DATABASE_URL must be postgres://, mysql://, mariadb://, sqlite::memory: or sqlite:file.');
  return kind as DatabaseKind;
}

function createStorage(): Promise<Storage> {
  if (databaseKind === 'pglite') return borrowEmbedded();
  return databaseKind === 'sqlite' ? createSqlite() : createOnServer(databaseKind);
}

async function borrowEmbedded(): Promise<Storage> {
  const url = await (await fetch(EMBEDDED_POOL_URL, { method: 'POST' })).text();
  return {
    url,
    options: { type: 'postgres', url },
    drop: async () => void (await fetch(EMBEDDED_POOL_URL, { method: 'DELETE', body: url })),
  };
}

async function createSqlite(): Promise<Storage> {
  const folder = await mkdtemp(join(tmpdir(), 'hookline-sqlite-'));
  const database = DATABASE_URL === 'sqlite::memory:' ? ':memory:' : join(folder, 'test.db');
  return { options: { type: 'better-sqlite3', database }, drop: () => rm(folder, { recursive: true }) };
}

async function createOnServer(type: 'postgres' | 'mysql' | 'mariadb'): Promise<Storage> {
  const name = `hookline_test_${randomBytes(6).toString('hex')}`;
  const url = Object.assign(new URL(DATABASE_URL), { pathname: `/${name}` }).href;
  const administer = async (sql: string) => {
    const server = await new DataSource({ type, url: DATABASE_URL }).initialize();
    await server.query(sql).finally(() => server.destroy());
  };
  await administer(`CREATE DATABASE ${name}${type === 'postgres' ? '' : ' CHARACTER SET utf8mb4'}`);
  return {
    url,
    options: { type, url },
    drop: () => administer(`DROP DATABASE ${name}${type === 'postgres' ? ' WITH (FORCE)' : ''}`),
  };
}

function redisConnection({ hostname, port, username, password, pathname }: URL): ConnectionOptions {
  return {
    host: hostname,
    port: Number(port || 6379),
    db: Number(pathname.slice(1)),
    username: decodeURIComponent(username) || undefined,
    password: decodeURIComponent(password) || undefined,
  };
}

export function postgresQueueConnection(url?: string): ConnectionOptions {
  const bullmq = createRequire(import.meta.url)('bullmq');
  // The default is process-wide, and a spec may also start a Redis of its own.
  bullmq.setDefaultBackendFactory((name: string, options: { connection: object }, ...rest: unknown[]) => {
    const create = 'connectionString' in options.connection ? bullmq.createPostgresBackend : bullmq.createRedisBackend;
    return create(name, options, ...rest);
  });
  // The backend waits with LISTEN, which a pooler in transaction mode breaks.
  return { connectionString: url && unpooled(url), migrate: true } as ConnectionOptions;
}
