import { hash } from 'node:crypto';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };
export const HOST = '127.0.0.1';

/** The machine's monotonic clock, which the app processes share. */
export const now = () => Number(process.hrtime.bigint()) / 1e6;
export const seconds = (ms) => `${(ms / 1000).toFixed(1)} s`;
export const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));

export function within(limitMs, tookMs, what) {
  if (tookMs > limitMs) throw new Error(`${what} took ${seconds(tookMs)}, over ${seconds(limitMs)}.`);
  return `${what} ${seconds(tookMs)}`;
}

/** Gives the first truthy result of `look`. */
export async function until(what, look, { limitMs = 60_000, everyMs = 20 } = {}) {
  const deadline = now() + limitMs;
  for (;;) {
    const found = await look();
    if (found) return found;
    if (now() > deadline) throw new Error(`Waited ${seconds(limitMs)} for ${what}.`);
    await sleep(everyMs);
  }
}

/** A stream of numbers in [0, 1) that depends only on `names`. */
export function seeded(...names) {
  let count = 0;
  const random = () => hash('md5', `${names} ${count++}`, 'buffer').readUInt32LE() / 2 ** 32;
  random.below = (limit) => Math.floor(random() * limit);
  random.pick = (items) => items[random.below(items.length)];
  return random;
}

/** Never rejects: status 0 means that no answer came. `write` replaces the sending of `body`. */
export function post({ port, agent }, path, { headers, body, timeoutMs = 10_000, write = (out) => out.end(body) }) {
  const began = now();
  return new Promise((resolve) => {
    const finish = (status, text) => {
      clearTimeout(timer);
      resolve({ status, text, tookMs: now() - began });
      if (!out.writableFinished) out.destroy();
    };
    const out = request(
      { host: HOST, port, agent, path, method: 'POST', headers: { 'content-type': 'application/json', ...headers } },
      (reply) => {
        let text = '';
        reply.setEncoding('utf8').on('data', (chunk) => (text += chunk));
        reply.on('close', () => finish(reply.complete ? reply.statusCode : 0, text));
      },
    );
    const timer = setTimeout(() => out.destroy(new Error('No answer in time.')), timeoutMs);
    out.on('error', (error) => finish(0, error.message));
    write(out);
  });
}
