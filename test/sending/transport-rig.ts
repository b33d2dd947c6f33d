import { build } from 'esbuild';
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { rm } from 'node:fs/promises';
import { fileURLToPath } from 'node:url';
import { AddressPolicy, HttpTransport, type Answer, type NetworkOptions } from '../../src/sending/transport/index.js';

export const OK = { statusCode: 200, excerpt: 'ok' };
export const failure = (errorCode: string, text: RegExp) => ({ errorCode, error: expect.stringMatching(text) });

const LOOPBACK = { allowHttp: true, allowNetworks: ['127.0.0.0/8'] };
const closes: (() => Promise<unknown>)[] = [];

export const closeSenders = () => Promise.all(closes.splice(0).map((close) => close()));

/** Gives a function that posts through a new transport. `closeSenders` closes it. */
export function sender(overrides: NetworkOptions = {}) {
  const options = { ...LOOPBACK, ...overrides };
  const transport = new HttpTransport(options, new AddressPolicy(options));
  const close = () => transport.close();
  closes.push(close);
  const post = (url: string, timeoutMs = 20_000, body = Buffer.from('{}')) =>
    transport.post({ url: new URL(url), headers: { 'x-a': 'b' }, body, timeoutMs });
  return Object.assign(post, { close });
}

interface Host {
  descriptors?: number;
  flags?: string[];
  env?: Record<string, string>;
}

/** Call at the top of a spec. Gives a function that starts a transport in a child process. */
export function useSenderProcesses() {
  const outfile = fileURLToPath(new URL(`../../node_modules/.cache/transport-${randomUUID()}.mjs`, import.meta.url));
  const entryPoints = [fileURLToPath(new URL('transport-process.mjs', import.meta.url))];
  beforeAll(() => build({ entryPoints, outfile, bundle: true, packages: 'external', platform: 'node', format: 'esm' }));
  afterAll(() => rm(outfile));

  return async ({ descriptors = 1_024, flags = [], env }: Host = {}, overrides: NetworkOptions = {}) => {
    const child = spawn(
      'sh',
      ['-c', `ulimit -n ${descriptors} && exec "$@"`, 'sh', process.execPath, ...flags, outfile],
      {
        env: { PATH: process.env.PATH, ...env },
        stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
      },
    );
    const exited = once(child, 'exit');
    closes.push(() => (child.kill(), exited));
    const replies: ((result: any) => void)[] = [];
    child.on('message', ({ id, result }: { id: number; result: unknown }) => replies[id]!(result));
    const call = <Result>(name: string, ...args: unknown[]) =>
      new Promise<Result>((resolve) => child.send({ id: replies.push(resolve) - 1, name, args }));

    await call('start', { ...LOOPBACK, ...overrides });
    return {
      post: (urls: string[], timeoutMs = 60_000, times = 1, bytes = 2) =>
        call<(Answer | { rejected: string })[]>('post', urls, timeoutMs, times, bytes),
      takeDescriptors: () => call<number>('takeDescriptors'),
      freeDescriptors: () => call('freeDescriptors'),
    };
  };
}
