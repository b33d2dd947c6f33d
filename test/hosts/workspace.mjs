import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { npm, ROOT } from '../../.ci/commands.mjs';

/** A folder outside the checkout, so that nothing in it can resolve the checkout's node_modules. */
export const WORKSPACE = mkdtempSync(join(tmpdir(), 'hookline-hosts-'));
if (!process.env.KEEP_HOSTS) process.once('exit', () => rmSync(WORKSPACE, { recursive: true, force: true }));

/** A repository of one commit that holds the work tree as it is now, committed or not. */
export function copyCheckout(name) {
  const copy = join(WORKSPACE, name);
  const git = (cwd, ...args) => execFileSync('git', args, { cwd, encoding: 'utf8' });
  for (const file of git(ROOT, 'ls-files', '-z', '--cached', '--others', '--exclude-standard').split('\0')) {
    if (file && existsSync(join(ROOT, file))) cpSync(join(ROOT, file), join(copy, file));
  }
  git(copy, 'init', '--quiet');
  git(copy, 'add', '--all');
  const anonymous = ['user.name=test', 'user.email=test@localhost', 'commit.gpgsign=false'].flatMap((s) => ['-c', s]);
  git(copy, ...anonymous, 'commit', '--quiet', '--message', 'Snapshot');
  return copy;
}

export const install = (cwd, args) =>
  npm(['install', '--prefer-offline', '--no-audit', '--no-fund', '--loglevel=error', ...args], { cwd });
