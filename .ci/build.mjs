// Builds dist/esm and dist/cjs. With --if-stale, only when an input is newer than the last build.
import { chmodSync, existsSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { node, npm, ROOT } from './commands.mjs';

const CJS_TSCONFIG = '.config/tsconfig.cjs.json';
const CJS_MARKER = join(ROOT, 'dist/cjs/package.json');
const CLI = join(ROOT, 'dist/esm/cli/main.js');

const nestBuild = (tsconfig) => node(['node_modules/@nestjs/cli/bin/nest.js', 'build', '--path', tsconfig]);

function isFresh() {
  if (!existsSync(CJS_MARKER)) return false;
  const builtAt = statSync(CJS_MARKER).mtimeMs;
  const sources = readdirSync(join(ROOT, 'src'), { recursive: true }).map((file) => join('src', file));
  const inputs = ['src', ...sources, 'tsconfig.json', 'package.json', CJS_TSCONFIG];
  return inputs.every((file) => statSync(join(ROOT, file)).mtimeMs < builtAt);
}

if (!(process.argv.includes('--if-stale') && isFresh())) {
  rmSync(join(ROOT, 'dist'), { recursive: true, force: true });
  // First, since it generates a source file.
  await npm(['run', '--silent', 'build:ui']);
  await Promise.all([nestBuild('tsconfig.json'), nestBuild(CJS_TSCONFIG)]);
  if (existsSync(CLI)) chmodSync(CLI, 0o755);
  // Written last, so its time is that of a build that finished.
  writeFileSync(CJS_MARKER, '{ "type": "commonjs" }\n');
}
