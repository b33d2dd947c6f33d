// Installs what is missing, so that `npm test` and `npm start` work in a fresh clone.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { npm, ROOT } from './commands.mjs';

const SQLITE_DRIVER = 'better-sqlite3@12.11.1';
const SQLITE_BINARY = 'node_modules/better-sqlite3/build/Release/better_sqlite3.node';

const read = (...path) => JSON.parse(readFileSync(join(ROOT, ...path), 'utf8'));
const { dependencies, devDependencies } = read('package.json');
const locked = read('package-lock.json').packages;

function isInstalled(name) {
  const folder = `node_modules/${name}`;
  return (
    existsSync(join(ROOT, folder, 'package.json')) && read(folder, 'package.json').version === locked[folder]?.version
  );
}

const install = (...packages) =>
  npm([
    'install',
    '--include=dev',
    '--no-save',
    '--ignore-scripts',
    '--no-audit',
    '--no-fund',
    '--loglevel=error',
    ...packages,
  ]);

if (!Object.keys({ ...dependencies, ...devDependencies }).every(isInstalled)) {
  console.log('Installing dependencies…');
  await install();
}

// Not a devDependency: it may need a compiler, and installing this package from a git URL installs all of those.
if (process.env.DATABASE_URL?.startsWith('sqlite:') && !existsSync(join(ROOT, SQLITE_BINARY))) {
  console.log('Installing the SQLite driver…');
  await install(SQLITE_DRIVER);
  await npm(['run', '--silent', 'install'], {
    cwd: join(ROOT, 'node_modules/better-sqlite3'),
    env: { JOBS: 'max', ...process.env },
  });
}
