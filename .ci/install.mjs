// Installs what is missing, so that `npm test` and `npm start` work in a fresh clone.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { npm, ROOT } from './commands.mjs';

const read = (...path) => JSON.parse(readFileSync(join(ROOT, ...path), 'utf8'));
const { dependencies, devDependencies } = read('package.json');
const locked = read('package-lock.json').packages;

function isInstalled(name) {
  const folder = `node_modules/${name}`;
  return (
    existsSync(join(ROOT, folder, 'package.json')) && read(folder, 'package.json').version === locked[folder]?.version
  );
}

if (!Object.keys({ ...dependencies, ...devDependencies }).every(isInstalled)) {
  console.log('Installing dependencies…');
  // No install scripts: only the SQLite driver needs one, and that may need a compiler.
  await npm(['install', '--include=dev', '--ignore-scripts', '--no-save', '--no-audit', '--no-fund']);
}

const sqlite = join(ROOT, 'node_modules/better-sqlite3');
if (process.env.DATABASE_URL?.startsWith('sqlite:') && !existsSync(join(sqlite, 'build/Release/better_sqlite3.node'))) {
  console.log('Building the SQLite driver…');
  await npm(['run', 'install'], { cwd: sqlite, env: { JOBS: 'max', ...process.env } });
}
