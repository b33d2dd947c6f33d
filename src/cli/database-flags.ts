import { existsSync } from 'node:fs';
import type { DataSourceOptions } from 'typeorm';
import { messageOf } from '../common/errors.js';
import type { Database } from '../database/index.js';
import { CommandError, EXIT, type FlagValues, type Terminal, print } from './command.js';

export const DATABASE_FLAGS = { 'database-url': { type: 'string' }, schema: { type: 'string' } } as const;
type DatabaseFlags = FlagValues<typeof DATABASE_FLAGS>;

export const DATABASE_HELP = `  --database-url <url>   postgres://…, mysql://…, mariadb://… or sqlite:<file>. By default DATABASE_URL
  --schema <name>        The module's schema option, if the app sets it`;

export const DRIVERS = new Map<string, 'postgres' | 'mysql' | 'mariadb' | 'better-sqlite3'>([
  ['postgres', 'postgres'],
  ['postgresql', 'postgres'],
  ['mysql', 'mysql'],
  ['mariadb', 'mariadb'],
  ['sqlite', 'better-sqlite3'],
  ['file', 'better-sqlite3'],
]);

const CONNECT_TIMEOUT_MS = 10_000;
const PROGRESS_EVERY_MS = 5_000;

export function connectionOptions(flags: DatabaseFlags, { env }: Terminal): DataSourceOptions {
  const url = (flags['database-url'] ?? env.DATABASE_URL)?.trim();
  if (!url) throw new CommandError('Give --database-url, or set DATABASE_URL.');
  const [, protocol = 'sqlite', rest = url] = /^([a-z]{2,}):(?:\/\/)?(.*)$/is.exec(url) ?? [];
  const type = DRIVERS.get(protocol.toLowerCase());
  if (type === undefined || (rest === url && !/\.(?:db|sqlite3?)$/i.test(url))) {
    throw new CommandError('The database URL must start with postgres://, mysql://, mariadb:// or sqlite:.');
  }
  if (type === 'better-sqlite3') return { type, database: rest };
  if (type === 'postgres') return { type, url, nativeDriver: false, connectTimeoutMS: CONNECT_TIMEOUT_MS };
  return { type, url, connectTimeout: CONNECT_TIMEOUT_MS };
}

/** Opens the database, runs `work` with a line of progress every few seconds, and closes it. */
export async function withDatabase<T>(
  flags: DatabaseFlags,
  terminal: Terminal,
  { progress, create = false }: { progress(): string; create?: boolean },
  work: (database: Database) => Promise<T>,
): Promise<T> {
  const options = connectionOptions(flags, terminal);
  // SQLite would open a temporary database, and the work would seem to be done.
  if (options.database === '') throw new CommandError('The database URL names no file. Write it as sqlite:app.db.');
  if (options.type === 'better-sqlite3' && !create && !existsSync(options.database)) {
    throw new CommandError(`There is no SQLite file ${options.database}.`, EXIT.unreachable);
  }
  const [{ DataSource }, { Database }] = await Promise.all([import('typeorm'), import('../database/index.js')]);
  const app = await Promise.resolve()
    .then(() => new DataSource(options).initialize())
    .catch((error: unknown) => {
      throw new CommandError(`Cannot connect to the database: ${messageOf(error)}`, EXIT.unreachable);
    });
  const startedAt = Date.now();
  const ticker = setInterval(() => {
    print(terminal.stderr, `${progress()} (${Math.round((Date.now() - startedAt) / 1000)} s)`);
  }, PROGRESS_EVERY_MS);
  let database: Database | undefined;
  try {
    database = await Database.open(app, { schema: flags.schema });
    return await work(database);
  } finally {
    clearInterval(ticker);
    await database?.close();
    await app.destroy();
  }
}
