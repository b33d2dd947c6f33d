// Real servers of our own, on free loopback ports with their data in temporary folders.
import { execFile, execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import {
  chownSync,
  closeSync,
  existsSync,
  mkdtempSync,
  openSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir, userInfo } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';

/**
 * @typedef {object} Server
 * @property {string} url
 * @property {number} port
 * @property {number} pid Of the current process; changes with `start`.
 * @property {() => Promise<void>} start Starts it again, on the same port and data.
 * @property {() => Promise<void>} stop A clean shutdown. The data stays until this process exits.
 * @property {() => Promise<void>} kill A crash: SIGKILL.
 */

const HOST = '127.0.0.1';
const START_TIMEOUT_MS = 120_000;
const run = promisify(execFile);

/** @returns {Promise<number>} */
export async function freePort() {
  const listener = createServer().listen(0, HOST);
  await once(listener, 'listening');
  const { port } = listener.address();
  await once(listener.close(), 'close');
  return port;
}

/**
 * @param {{ fsync?: boolean, settings?: Record<string, string | number> }} [options]
 * @returns {Promise<Server>}
 */
export async function startPostgres({ fsync = true, settings = {} } = {}) {
  const postgres = findProgram('postgres', debianPostgresFolders());
  const user = unprivilegedUser();
  const [folder, port] = [temporaryFolder('postgres', user), await freePort()];
  const data = join(folder, 'data');
  const init = ['-D', data, '-U', 'postgres', '-A', 'trust', '-E', 'UTF8', '--no-locale', '--no-sync'];
  await run(join(dirname(postgres), 'initdb'), init, { cwd: folder, ...user });
  const config = { listen_addresses: HOST, port, unix_socket_directories: '', fsync, ...settings };
  return launch({
    url: `postgres://postgres@${HOST}:${port}/postgres`,
    port,
    folder,
    user,
    command: [postgres, '-D', data, ...flags(config)],
    ready: /ready to accept connections/,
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
 * @returns {Promise<Server & { nodes: Server[] }>}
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
    'innodb-flush-log-at-trx-commit': fsync ? 1 : 0,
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

async function launch({ url, port, folder, user = {}, command: [program, ...args], ready, stopSignal = 'SIGTERM' }) {
  const logFile = join(folder, 'server.log');
  let child;
  const running = () => child?.exitCode === null && child.signalCode === null;

  async function start() {
    if (running()) return;
    const log = openSync(logFile, 'w');
    // Detached, so that Ctrl-C reaches the clients first and we choose when the server goes.
    child = spawn(program, args, { cwd: folder, stdio: ['ignore', log, log], detached: true, ...user });
    closeSync(log);
    child.unref();
    await until(program, () => {
      const output = readFileSync(logFile, 'utf8');
      if (!running()) throw new Error(`${program} exited while starting:\n${output}`);
      return ready.test(output);
    });
  }

  // PostgreSQL's backends leave its process group, and would go on serving without their parent.
  function crash() {
    child.kill('SIGSTOP');
    for (const pid of childrenOf(child.pid)) process.kill(pid, 'SIGKILL');
    child.kill('SIGKILL');
  }

  async function end(signal) {
    if (!running()) return;
    child.ref();
    signal();
    await once(child, 'exit');
  }

  cleanUps.unshift(() => running() && crash());
  await start();
  return {
    url,
    port,
    get pid() {
      return child.pid;
    },
    start,
    stop: () => end(() => child.kill(stopSignal)),
    kill: () => end(crash),
  };
}

const cleanUps = [];

/** Kills every server started here and deletes its data. Runs by itself on exit, but under Jest call it in `afterAll`. */
export function removeServers() {
  for (const cleanUp of cleanUps.splice(0)) cleanUp();
}
process.once('exit', removeServers);

function temporaryFolder(name, { uid, gid } = {}) {
  const folder = mkdtempSync(join(tmpdir(), `hookline-${name}-`));
  if (uid !== undefined) chownSync(folder, uid, gid);
  cleanUps.push(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

async function until(what, isReady) {
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!(await isReady())) {
    if (Date.now() > deadline) throw new Error(`${what} was not ready within ${START_TIMEOUT_MS / 1000} s.`);
    await sleep(20);
  }
}

function findProgram(name, otherFolders = []) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), ...otherFolders];
  const program = folders.map((folder) => join(folder, name)).find(existsSync);
  if (!program) throw new Error(`${name} was not found. Install it, or add its folder to PATH.`);
  return program;
}

function debianPostgresFolders() {
  const root = '/usr/lib/postgresql';
  const versions = existsSync(root) ? readdirSync(root) : [];
  return versions.sort((a, b) => b - a).map((version) => join(root, version, 'bin'));
}

function flags(config) {
  return Object.entries(config).map(([name, value]) => (value === undefined ? `--${name}` : `--${name}=${value}`));
}

// PostgreSQL and PgBouncer refuse to run as root.
function unprivilegedUser() {
  if (process.getuid?.() !== 0) return {};
  const id = (flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return { uid: id('-u'), gid: id('-g') };
}

function childrenOf(parent) {
  const rows = execFileSync('ps', ['-A', '-o', 'pid=,ppid='], { encoding: 'utf8' }).trim().split('\n');
  const processes = rows.map((row) => row.trim().split(/\s+/).map(Number));
  return processes.filter(([, ppid]) => ppid === parent).map(([pid]) => pid);
}
