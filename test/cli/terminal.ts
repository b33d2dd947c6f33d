import { Readable } from 'node:stream';
import { run } from '../../src/cli/run.js';

/** Starts a command in this process. `output` grows as it prints. */
export function start(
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
