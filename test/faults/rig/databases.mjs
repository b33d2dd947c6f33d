import { createConnection } from 'mysql2/promise';
import pg from 'pg';
import { startMariaDb, startPostgres, startPostgresStandby } from '../../support/servers.mjs';
import { until } from './tools.mjs';

// Killing a process loses nothing that it has written, so syncing would only add the disk's noise to the times.
const NO_FSYNC = { fsync: false };

/** What a scenario's `database` can name. */
export const DATABASES = {
  postgres: async () => ({ database: await startPostgres(NO_FSYNC) }),
  mariadb: async () => ({ database: await startMariaDb(NO_FSYNC) }),
  /** A commit is confirmed only once the standby has it. */
  async replicated() {
    const database = await startPostgres(NO_FSYNC);
    const standby = await startPostgresStandby(database, NO_FSYNC);
    await query(database, "ALTER SYSTEM SET synchronous_standby_names = '*'");
    await query(database, 'SELECT pg_reload_conf()');
    const synchronous = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync'";
    await until('the standby to be synchronous', async () => (await query(database, synchronous)).length > 0);
    return { database, standby };
  },
};

export const isPostgres = ({ url }) => url.startsWith('postgres:');

/** On a new connection, which no earlier fault can have broken. */
export async function query(server, text, values) {
  const client = isPostgres(server) ? new pg.Client(server.url) : await createConnection(server.url);
  await client.connect();
  const result = await client.query(text, values).finally(() => client.end());
  return isPostgres(server) ? result.rows : result[0];
}
