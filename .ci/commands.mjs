import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('..', import.meta.url));

/** Runs a command in the checkout, or in `options.cwd`, and rejects unless it succeeds. */
export async function run(command, args, options = {}) {
  const [code, signal] = await once(spawn(command, args, { cwd: ROOT, stdio: 'inherit', ...options }), 'exit');
  if (code !== 0) throw new Error(`${[command, ...args].join(' ')} ended with ${signal ?? code}.`);
}

export const node = (args, options) => run(process.execPath, args, options);

// Windows can start npm only through a shell.
export const npm = (args, options) => run('npm', args, { shell: process.platform === 'win32', ...options });
