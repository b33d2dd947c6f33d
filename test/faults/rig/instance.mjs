import { fork } from 'node:child_process';
import { once } from 'node:events';
import { closeSync, openSync, readFileSync } from 'node:fs';
import { Agent } from 'node:http';
import { post, sleep, until } from './tools.mjs';

const SHIFT_CLOCK = new URL('shift-clock.mjs', import.meta.url).href;
/** A load balancer goes on sending to an instance for a moment after it has failed. */
const BALANCER_LAG_MS = 50;
/** An app may fail to start while its database is down, but not this often in a row. */
const MOST_FALSE_STARTS = 8;

/** One app process, with a supervisor that starts it again whenever it ends. */
export class Instance {
  /** Whether the load balancer sends requests here. */
  serving = false;
  /** Processes that ended although nobody signalled them. */
  deaths = [];
  #child;
  #removed = false;
  #falseStarts = 0;

  constructor(logFile, shared) {
    this.logFile = logFile;
    this.shared = shared;
  }

  get pid() {
    return this.#child?.pid;
  }

  /** Runs with these settings, in a new process if they differ. */
  async configure(settings) {
    if (JSON.stringify(settings) === JSON.stringify(this.settings)) return this.ready();
    this.settings = settings;
    if (this.#child) return this.restart('SIGTERM');
    this.#spawn();
    return this.ready();
  }

  ready() {
    return until('an app process to listen', () => {
      if (this.#falseStarts >= MOST_FALSE_STARTS) throw new Error('The app does not start.');
      return this.serving;
    });
  }

  /** Resolves when the process has ended. The next one is starting by then. */
  async end(signal) {
    const child = this.#child;
    const ended = once(child, 'exit');
    child.signalled = true;
    child.kill(signal);
    await Promise.race([ended, sleep(BALANCER_LAG_MS)]);
    if (child === this.#child) {
      this.serving = false;
      // Closes each kept-alive connection once it is idle, as a balancer does.
      this.agent.maxFreeSockets = 0;
      for (const socket of Object.values(this.agent.freeSockets).flat()) socket.destroy();
    }
    await ended;
  }

  async restart(signal) {
    await this.end(signal);
    await this.ready();
  }

  /** Gives the function that continues the process. */
  async freeze() {
    const child = this.#child;
    child.kill('SIGSTOP');
    await sleep(BALANCER_LAG_MS);
    if (child === this.#child) this.serving = false;
    return () => {
      if (child.kill('SIGCONT') && child === this.#child && child.listens) this.serving = true;
    };
  }

  async control(name, body = {}) {
    const { status, text } = await post(this, `/control/${name}`, { body: JSON.stringify(body), timeoutMs: 40_000 });
    if (status !== 201) throw new Error(`/control/${name} answered ${status}: ${text}`);
    return JSON.parse(text);
  }

  logTail() {
    return readFileSync(this.logFile, 'utf8').slice(-1_500);
  }

  remove() {
    this.#removed = true;
    this.#child?.kill('SIGKILL');
  }

  #spawn() {
    if (this.#removed) return;
    const { app, clockShiftMs, timeZone = 'UTC', ...config } = this.settings;
    const log = openSync(this.logFile, 'a');
    const child = (this.#child = fork(app, [JSON.stringify({ ...this.shared, ...config })], {
      execArgv: ['--max-old-space-size=256', ...(clockShiftMs ? ['--import', SHIFT_CLOCK] : [])],
      env: { ...process.env, TZ: timeZone, CLOCK_SHIFT_MS: clockShiftMs, NO_COLOR: '1' },
      stdio: ['ignore', log, log, 'ipc'],
      // Linux shares the processor out by session, and each PostgreSQL backend has one of its own.
      detached: true,
    }));
    closeSync(log);
    child.on('message', ({ port, clockMs }) => {
      if (child.signalled || child !== this.#child) return;
      // Idle sockets are closed here first, so that no request meets the server's own closing.
      Object.assign(this, { port, agent: new Agent({ keepAlive: true, timeout: 2_000 }), serving: true });
      this.clockErrorMs = clockMs - Date.now();
      child.listens = true;
    });
    child.on('exit', (code, signal) => {
      this.serving = false;
      this.#falseStarts = child.listens ? 0 : this.#falseStarts + 1;
      if (child.listens && !child.signalled)
        this.deaths.push({ pid: child.pid, cause: `${signal ?? code} after ${this.logTail()}` });
      this.#spawn();
    });
  }
}
