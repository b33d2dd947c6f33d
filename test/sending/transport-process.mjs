// Hosts a transport in a process of its own, whose limits and trust the test chooses, and runs the test's calls.
import { closeSync, openSync } from 'node:fs';
import { devNull } from 'node:os';
import { AddressPolicy, HttpTransport } from '../../src/sending/transport/index.ts';

let transport;
const files = [];

const calls = {
  start(options) {
    transport = new HttpTransport(options, new AddressPolicy(options));
  },
  /** Posts to all the URLs at once, `times` in a row to each, and gives each one's last outcome. */
  post(urls, timeoutMs, times, bytes) {
    const body = Buffer.alloc(bytes);
    const post = async (url, left) => {
      const answer = await transport.post({ url: new URL(url), headers: {}, body, timeoutMs });
      return left > 1 ? post(url, left - 1) : answer;
    };
    return Promise.all(urls.map((url) => post(url, times).catch((error) => ({ rejected: error.message }))));
  },
  /** Opens files until no descriptor is left, and says how many it got. */
  takeDescriptors() {
    try {
      for (;;) files.push(openSync(devNull));
    } catch {
      return files.length;
    }
  },
  freeDescriptors() {
    files.splice(0).forEach((file) => closeSync(file));
  },
};

process.on('message', async ({ id, name, args }) => process.send({ id, result: await calls[name](...args) }));
process.on('disconnect', () => process.exit());
