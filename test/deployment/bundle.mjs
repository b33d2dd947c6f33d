import { build } from 'esbuild';
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Makes a TypeScript file and the module's sources runnable by plain Node, with no build of the package. */
export async function bundle(entry, sources = './src') {
  const cache = join(ROOT, 'node_modules/.cache');
  mkdirSync(cache, { recursive: true });
  const outdir = mkdtempSync(join(cache, 'hookline-'));
  await build({
    absWorkingDir: ROOT,
    entryPoints: { main: entry },
    alias: { 'nestjs-hookline': `${sources}/index.ts`, 'nestjs-hookline/testing': `${sources}/testing/index.ts` },
    outdir,
    outExtension: { '.js': '.mjs' },
    bundle: true,
    splitting: true,
    keepNames: true,
    format: 'esm',
    platform: 'node',
    packages: 'external',
  });
  return { file: join(outdir, 'main.mjs'), remove: () => rmSync(outdir, { recursive: true }) };
}
