// Compiles src and the app into a private folder, where a mutation can be applied without touching the product.
import { build } from 'esbuild';
import { readFileSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import ts from 'typescript';

const ROOT = fileURLToPath(new URL('../../..', import.meta.url));
const compilerOptions = {
  ...JSON.parse(readFileSync(join(ROOT, 'tsconfig.json'), 'utf8')).compilerOptions,
  module: 'ESNext',
  moduleResolution: 'Bundler',
};
/** What Nest and TypeORM load only on demand. */
const OPTIONAL = [
  '@nestjs/microservices',
  '@nestjs/websockets',
  '@fastify/static',
  '@fastify/view',
  '@fastify/multipart',
  'better-sqlite3',
  'mysql2',
  'expo-sqlite',
];

/**
 * Gives a function from a mutation, or none, to the path of an app that is built with it. The app is one bundle,
 * because the suite starts it about fifty times and most of a start is finding and reading modules.
 */
export function prepareBuilds(folder) {
  symlinkSync(join(ROOT, 'node_modules'), join(folder, 'node_modules'));
  const sources = new Map();
  const apps = new Map();
  // Read once, so that every build is of the same code.
  const read = (path) => sources.get(path) ?? sources.set(path, readFileSync(path, 'utf8')).get(path);

  async function bundle(mutation, outfile) {
    const mutated = mutation && { path: join(ROOT, mutation.file) };
    if (mutated) mutated.source = mutate(read(mutated.path), mutation);
    const load = ({ path }) => {
      const source = path === mutated?.path ? mutated.source : read(path);
      // Only TypeScript emits the decorator metadata that Nest injects by.
      if (!/^\s*@[A-Z]/m.test(source)) return { contents: source, loader: 'ts' };
      return { contents: ts.transpileModule(source, { compilerOptions }).outputText };
    };
    await build({
      entryPoints: [join(ROOT, 'test/faults/rig/app.ts')],
      outfile,
      bundle: true,
      platform: 'node',
      format: 'esm',
      keepNames: true,
      logLevel: 'silent',
      tsconfigRaw: { compilerOptions },
      alias: { 'nestjs-hookline': join(ROOT, 'src/index.ts') },
      external: OPTIONAL,
      banner: { js: "const require = process.getBuiltinModule('module').createRequire(import.meta.url);" },
      plugins: [{ name: 'sources', setup: (hooks) => hooks.onLoad({ filter: /\.ts$/ }, load) }],
    });
    return outfile;
  }

  return (mutation) => {
    if (!apps.has(mutation)) apps.set(mutation, bundle(mutation, join(folder, `app-${apps.size}.mjs`)));
    return apps.get(mutation);
  };
}

function mutate(source, { file, find, replace }) {
  const parts = source.split(find);
  if (parts.length !== 2) {
    throw new Error(`${file} holds "${find}" ${parts.length - 1} times, not once. Update scenarios/mutations.mjs.`);
  }
  return parts.join(replace);
}
