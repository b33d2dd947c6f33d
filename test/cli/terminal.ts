import { Readable } from 'node:stream';
import { run } from '../../src/cli/run.js';
import { waitFor } from '../support/wait-for.js';

/** Starts a command in this process. `output` grows as it prints. */
function start(
  args: string[],
  { env = {}, stdin = '' }: { env?: Record<string, string>; stdin?: string | Buffer } = {},
) {
  const output = { stdout: '', stderr: '' };
  const finished = run(args, {
    env,
    stdin: Readable.from([Buffer.from(stdin)]),
    stdout: { write: (text) => (output.stdout += text.toString()) },
    stderr: { write: (text) => (output.stderr += text) },
  }).then((code) => ({ code, ...output }));
  return { output, finished };
}

export const hookline = (...parameters: Parameters<typeof start>) => start(...parameters).finished;

export async function listen(...flags: string[]) {
  const { output, finished } = start(['listen', '--port', '0', ...flags]);
  await waitFor(() => expect(output.stderr).toContain('http://127.0.0.1:'));
  return { url: /http:\S+/.exec(output.stderr)![0], finished };
}
