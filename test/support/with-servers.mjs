// Runs a command against fresh servers: node test/support/with-servers.mjs postgres redis -- npm test
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { parseArgs } from 'node:util';
import { startMariaDb, startMySql, startPgBouncer, startPostgres, startRedis, startRedisCluster } from './servers.mjs';

const startRoomyPostgres = (options) => startPostgres({ ...options, settings: { max_connections: 500 } });

async function startPooledPostgres(options) {
  const postgres = await startRoomyPostgres(options);
  process.env.UNPOOLED_PORT = String(postgres.port);
  // It cannot pass these on, and by default refuses a client that sends them.
  return startPgBouncer(postgres, { settings: { ignore_startup_parameters: 'options,statement_timeout' } });
}

// Each server's URL goes into its own variable. The first database named is also DATABASE_URL.
const SERVERS = {
  postgres: { variable: 'POSTGRES_URL', isDatabase: true, start: startRoomyPostgres },
  pgbouncer: { variable: 'PGBOUNCER_URL', isDatabase: true, start: startPooledPostgres },
  mariadb: { variable: 'MARIADB_URL', isDatabase: true, start: startMariaDb },
  mysql: { variable: 'MYSQL_URL', isDatabase: true, start: startMySql },
  redis: { variable: 'REDIS_URL', start: startRedis },
  'redis-cluster': { variable: 'REDIS_CLUSTER_URL', start: startRedisCluster },
};

const args = process.argv.slice(2);
const divider = args.includes('--') ? args.indexOf('--') : args.length;
const [command, ...commandArgs] = args.slice(divider + 1);
const { values, positionals: names } = parseArgs({
  args: args.slice(0, divider),
  options: { 'no-fsync': { type: 'boolean' } },
  allowPositionals: true,
});
if (!command || !names.every((name) => Object.hasOwn(SERVERS, name))) {
  console.error(`Usage: with-servers.mjs [--no-fsync] <${Object.keys(SERVERS).join('|')}>... -- <command>...`);
  process.exit(2);
}

let child;
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => (child ? child.kill(signal) : process.exit(1)));

const servers = await Promise.all(names.map((name) => SERVERS[name].start({ fsync: !values['no-fsync'] })));
const urls = {};
names.forEach((name, index) => {
  urls[SERVERS[name].variable] = servers[index].url;
  if (SERVERS[name].isDatabase) urls.DATABASE_URL ??= servers[index].url;
});

child = spawn(command, commandArgs, { stdio: 'inherit', env: { ...process.env, ...urls } });
const [code] = await once(child, 'exit');
await Promise.all(servers.map((server) => server.stop()));
process.exit(code ?? 1);
