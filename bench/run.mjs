import { build } from 'esbuild';
import { execSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { fileURLToPath } from 'node:url';

const here = fileURLToPath(new URL('.', import.meta.url));

// The alternatives take Nest from the root, so that every contender runs on the same version.
if (!existsSync(`${here}node_modules`)) execSync('npm ci --legacy-peer-deps', { cwd: here, stdio: 'inherit' });

await build({
  absWorkingDir: here,
  entryPoints: { main: 'main.ts', app: 'apps/process.ts' },
  outdir: '.cache',
  bundle: true,
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  packages: 'external',
  tsconfig: '../test/tsconfig.json',
  alias: {
    'nestjs-hookline': '../src/index.ts',
    'nestjs-hookline/testing': '../src/testing/index.ts',
    'nestjs-hookline/admin': '../src/admin/index.ts',
  },
  // The scheme samples are shared with the tests, and hold one Jest matcher that nothing here reads.
  define: { 'expect.stringMatching': 'String' },
  logLevel: 'warning',
});
await import('./.cache/main.js');
