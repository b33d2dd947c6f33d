// Real servers of our own, on free loopback ports with their data in temporary folders.
import { execFile } from 'node:child_process';
import { existsSync, readdirSync, realpathSync, writeFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { findProgram, freePort, HOST, launch, temporaryFolder, unprivilegedUser, until } from './server-process.mjs';

export { freePort, removeServers } from './server-process.mjs';

/** @typedef {import('./server-process.mjs').Server} Server */

const run = promisify(execFile);

/**
 * @param {{ fsync?: boolean, settings?: Record<string, string | number> }} [options]
 * @returns {Promise<Server>}
 */
export function startPostgres(options = {}) {
  return launchPostgres(options, 'initdb', ['-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale']);
}

/**
 * A read-only streaming replica, until `SELECT pg_promote()`.
 * @param {Pick<Server, 'url'>} primary
 * @param {{ fsync?: boolean, settings?: Record<string, string | number> }} [options]
 * @returns {Promise<Server>}
 */
export function startPostgresStandby(primary, options = {}) {
  return launchPostgres(options, 'pg_basebackup', ['-d', primary.url, '--write-recovery-conf', '--checkpoint=fast']);
}

async function launchPostgres({ fsync = true, settings = {} }, initialiser, initialiserArgs) {
  // Its tools are beside the program itself, not beside a link to it.
  const postgres = realpathSync(findProgram('postgres', debianPostgresFolders()));
  const user = unprivilegedUser();
  const [folder, port] = [temporaryFolder('postgres', user), await freePort()];
  const data = join(folder, 'data');
  const init = ['-D', data, '--no-sync', ...initialiserArgs];
  await run(join(dirname(postgres), initialiser), init, { cwd: folder, ...user });
  const config = { listen_addresses: HOST, port, unix_socket_directories: '', fsync, ...settings };
  return launch({
    url: `postgres://postgres@${HOST}:${port}/postgres`,
    port,
    folder,
    user,
    command: [postgres, '-D', data, ...flags(config)],
    ready: /ready to accept (read.only )?connections/,
    stopSignal: 'SIGINT',
  });
}

/**
 * A pooler in transaction mode for every database and role of `postgres`. Its `url` is that server's with another port.
 * @param {Pick<Server, 'url'>} postgres Must trust its clients, as those of `startPostgres` do.
 * @param {{ settings?: Record<string, string | number> }} [options] Lines of pgbouncer.ini, such as `default_pool_size`.
 * @returns {Promise<Server>}
 */
export async function startPgBouncer(postgres, { settings = {} } = {}) {
  const user = unprivilegedUser();
  const [folder, port] = [temporaryFolder('pgbouncer', user), await freePort()];
  const upstream = new URL(postgres.url);
  const config = {
    listen_addr: HOST,
    listen_port: port,
    unix_socket_dir: '',
    pool_mode: 'transaction',
    max_client_conn: 500,
    auth_type: 'trust',
    auth_file: 'users.txt',
    admin_users: upstream.username,
    log_connections: 0,
    log_disconnections: 0,
    ...settings,
  };
  const lines = [
    '[databases]',
    // With `auth_user`, roles that a test creates later are looked up on the server.
    `* = host=${upstream.hostname} port=${upstream.port} auth_user=${upstream.username}`,
    '[pgbouncer]',
    ...Object.entries(config).map(([name, value]) => `${name} = ${value}`),
  ];
  writeFileSync(join(folder, 'pgbouncer.ini'), `${lines.join('\n')}\n`);
  writeFileSync(join(folder, 'users.txt'), `"${upstream.username}" ""\n`);
  return launch({
    url: Object.assign(upstream, { host: `${HOST}:${port}` }).href,
    port,
    folder,
    user,
    command: [findProgram('pgbouncer', ['/usr/sbin']), 'pgbouncer.ini'],
    ready: /process up/,
    // From 1.23 on, SIGTERM waits for the clients to leave.
    stopSignal: 'SIGQUIT',
  });
}

/**
 * Keeps nothing on disk unless `settings` say so, so a restart also empties it.
 * @param {{ settings?: Record<string, string | number> }} [options]
 * @returns {Promise<Server>}
 */
export async function startRedis({ settings = {} } = {}) {
  const [folder, port] = [temporaryFolder('redis'), await freePort()];
  const config = Object.entries({ bind: HOST, port, dir: folder, save: '', ...settings });
  return launch({
    url: `redis://${HOST}:${port}`,
    port,
    folder,
    command: [findProgram('redis-server'), ...config.flatMap(([name, value]) => [`--${name}`, String(value)])],
    ready: /Ready to accept connections/,
  });
}

/**
 * Three primaries. `url`, `port` and `pid` are the first one's; the methods act on all.
 * @returns {Promise<Omit<Server, 'freeze'> & { nodes: Server[] }>}
 */
export async function startRedisCluster() {
  const startNode = async () =>
    startRedis({ settings: { 'cluster-enabled': 'yes', 'cluster-port': await freePort() } });
  const nodes = await Promise.all([startNode(), startNode(), startNode()]);
  const cli = (...args) => run(findProgram('redis-cli'), args);
  const healthy = async ({ port }) =>
    (await cli('-h', HOST, '-p', String(port), 'cluster', 'info')).stdout.includes('cluster_state:ok');
  const formed = () => until('the Redis Cluster', async () => (await Promise.all(nodes.map(healthy))).every(Boolean));
  const onAll = async (method) => void (await Promise.all(nodes.map((node) => node[method]())));

  await cli('--cluster', 'create', ...nodes.map(({ port }) => `${HOST}:${port}`), '--cluster-yes');
  await formed();
  return {
    nodes,
    url: nodes[0].url,
    port: nodes[0].port,
    get pid() {
      return nodes[0].pid;
    },
    start: () => onAll('start').then(formed),
    stop: () => onAll('stop'),
    kill: () => onAll('kill'),
  };
}

/**
 * @param {{ fsync?: boolean, settings?: Record<string, string | number> }} [options]
 * @returns {Promise<Server>}
 */
export function startMariaDb(options = {}) {
  return startMySqlFamily('mariadb', findProgram('mariadbd', ['/usr/sbin']), options, (base) =>
    run(findProgram('mariadb-install-db'), [...base, '--auth-root-authentication-method=normal']),
  );
}

/**
 * Runs the `mysqld` that the variable MYSQLD names, or else the one on PATH.
 * @param {{ fsync?: boolean, settings?: Record<string, string | number> }} [options]
 * @returns {Promise<Server>}
 */
export async function startMySql({ fsync, settings } = {}) {
  const mysqld = process.env.MYSQLD ?? findProgram('mysqld');
  if ((await run(mysqld, ['--version'])).stdout.includes('MariaDB')) {
    throw new Error(`${mysqld} is MariaDB. Set MYSQLD to the path of MySQL's mysqld.`);
  }
  const options = { fsync, settings: { mysqlx: 'OFF', 'skip-log-bin': undefined, ...settings } };
  return startMySqlFamily('mysql', mysqld, options, (base) => run(mysqld, [...base, '--initialize-insecure']));
}

async function startMySqlFamily(protocol, program, { fsync = true, settings = {} }, initialise) {
  const [folder, port] = [temporaryFolder(protocol), await freePort()];
  const base = ['--no-defaults', `--datadir=${join(folder, 'data')}`, `--user=${userInfo().username}`];
  await initialise(base);
  const config = {
    'bind-address': HOST,
    port,
    socket: join(folder, 'socket'),
    'max-connections': 500,
    // At 2 a commit outlives a kill of the server, as in PostgreSQL without fsync.
    'innodb-flush-log-at-trx-commit': fsync ? 1 : 2,
    ...settings,
  };
  const server = await launch({
    url: `${protocol}://root@${HOST}:${port}/hookline`,
    port,
    folder,
    command: [program, ...base, ...flags(config)],
    ready: /d: ready for connections/,
  });
  const { createConnection } = await import('mysql2/promise');
  const connection = await createConnection({ host: HOST, port, user: 'root' });
  await connection.query('CREATE DATABASE hookline CHARACTER SET utf8mb4');
  await connection.end();
  return server;
}

function debianPostgresFolders() {
  const root = '/usr/lib/postgresql';
  const versions = existsSync(root) ? readdirSync(root) : [];
  return versions.sort((a, b) => b - a).map((version) => join(root, version, 'bin'));
}

function flags(config) {
  return Object.entries(config).map(([name, value]) => (value === undefined ? `--${name}` : `--${name}=${value}`));
}
