// What every test server needs: a port, a folder, and a process that can be stopped, killed and frozen.
import { execFileSync, spawn } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { chownSync, closeSync, existsSync, mkdtempSync, openSync, readFileSync, rmSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { delimiter, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * @typedef {object} Server
 * @property {string} url
 * @property {number} port
 * @property {number} pid Of the current process; changes with `start`.
 * @property {() => Promise<void>} start Starts it again, on the same port and data.
 * @property {() => Promise<void>} stop A clean shutdown. The data stays until this process exits.
 * @property {() => Promise<void>} kill A crash: SIGKILL.
 * @property {<T>(meanwhile: () => Promise<T>) => Promise<T>} freeze SIGSTOP, for as long as `meanwhile` takes.
 */

export const HOST = '127.0.0.1';
const START_TIMEOUT_MS = 120_000;
/** Below the ports that the system hands out, one of which could go to anyone while its server is down. */
const PORTS = [20_000, 32_000];

/**
 * A port that no other test gets until `removeServers`. The UDP port of the same number is held as its lock.
 * @returns {Promise<number>}
 */
export async function freePort() {
  for (;;) {
    const port = randomInt(...PORTS);
    const [lock, listener] = [createSocket('udp4').unref(), createServer()];
    try {
      await once(lock.bind({ port, address: HOST, exclusive: true }), 'listening');
      await once(listener.listen(port, HOST), 'listening');
      await once(listener.close(), 'close');
      cleanUps.push(() => lock.close());
      return port;
    } catch (error) {
      lock.close();
      if (error.code !== 'EADDRINUSE') throw error;
    }
  }
}

/** @returns {Promise<Server>} */
export async function launch({
  url,
  port,
  folder,
  user = {},
  command: [program, ...args],
  ready,
  stopSignal = 'SIGTERM',
}) {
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
  function signalAll(signal) {
    child.kill('SIGSTOP');
    for (const pid of childrenOf(child.pid)) process.kill(pid, signal);
    child.kill(signal);
  }
  const crash = () => signalAll('SIGKILL');

  async function freeze(meanwhile) {
    signalAll('SIGSTOP');
    try {
      return await meanwhile();
    } finally {
      signalAll('SIGCONT');
    }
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
    freeze,
  };
}

const cleanUps = [];

/** Kills every server started here and deletes its data. Runs by itself on exit, but under Jest call it in `afterAll`. */
export function removeServers() {
  for (const cleanUp of cleanUps.splice(0)) cleanUp();
}
process.once('exit', removeServers);

export function temporaryFolder(name, { uid, gid } = {}) {
  const folder = mkdtempSync(join(tmpdir(), `hookline-${name}-`));
  if (uid !== undefined) chownSync(folder, uid, gid);
  cleanUps.push(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

export async function until(what, isReady) {
  const deadline = Date.now() + START_TIMEOUT_MS;
  while (!(await isReady())) {
    if (Date.now() > deadline) throw new Error(`${what} was not ready within ${START_TIMEOUT_MS / 1000} s.`);
    await sleep(20);
  }
}

export function findProgram(name, otherFolders = []) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), ...otherFolders];
  const program = folders.map((folder) => join(folder, name)).find(existsSync);
  if (!program) throw new Error(`${name} was not found. Install it, or add its folder to PATH.`);
  return program;
}

// PostgreSQL and PgBouncer refuse to run as root.
export function unprivilegedUser() {
  if (process.getuid?.() !== 0) return {};
  const id = (flag) => Number(execFileSync('id', [flag, 'nobody'], { encoding: 'utf8' }));
  return { uid: id('-u'), gid: id('-g') };
}

function childrenOf(parent) {
  const rows = execFileSync('ps', ['-A', '-o', 'pid=,ppid='], { encoding: 'utf8' }).trim().split('\n');
  const processes = rows.map((row) => row.trim().split(/\s+/).map(Number));
  return processes.filter(([, ppid]) => ppid === parent).map(([pid]) => pid);
}
