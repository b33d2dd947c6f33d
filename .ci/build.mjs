// Builds dist/esm and dist/cjs. With --if-stale, only when a source is newer than the last build.
import { chmodSync, existsSync, readdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { node, npm, ROOT } from './commands.mjs';

const CJS_MARKER = join(ROOT, 'dist/cjs/package.json');
const CLI = join(ROOT, 'dist/esm/cli/main.js');

const nestBuild = (tsconfig) => node(['node_modules/@nestjs/cli/bin/nest.js', 'build', '--path', tsconfig]);

function isFresh() {
  if (!existsSync(CJS_MARKER)) return false;
  const builtAt = statSync(CJS_MARKER).mtimeMs;
  const sources = readdirSync(join(ROOT, 'src'), { recursive: true });
  return sources.every((file) => statSync(join(ROOT, 'src', file)).mtimeMs < builtAt);
}

if (!(process.argv.includes('--if-stale') && isFresh())) {
  rmSync(join(ROOT, 'dist'), { recursive: true, force: true });
  // Runs first, so it may generate a source file as well as write to dist.
  await npm(['run', '--silent', '--if-present', 'build:ui']);
  await Promise.all([nestBuild('tsconfig.json'), nestBuild('.config/tsconfig.cjs.json')]);
  if (existsSync(CLI)) chmodSync(CLI, 0o755);
  // Written last, so its time is that of a build that finished.
  writeFileSync(CJS_MARKER, '{ "type": "commonjs" }\n');
}
