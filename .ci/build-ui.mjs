// Bundles the dashboard into a source file, so that the ESM and CommonJS builds both carry it with no files to find.
import { buildSync } from 'esbuild';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ROOT } from './commands.mjs';

const TARGET = join(ROOT, 'src/admin/assets.generated.ts');
const preactLicence = readFileSync(join(ROOT, 'node_modules/preact/LICENSE'), 'utf8').replaceAll('\r', '');

function bundle(entry) {
  const { outputFiles } = buildSync({
    entryPoints: [join(ROOT, 'src/admin/ui', entry)],
    bundle: true,
    minify: true,
    target: ['chrome123', 'firefox120', 'safari17.5'],
    write: false,
  });
  return outputFiles[0].text;
}

const source = `// Made from src/admin/ui by \`npm run build:ui\`.
export const SCRIPT: string = ${JSON.stringify(`/* Includes Preact.\n${preactLicence}*/\n${bundle('main.tsx')}`)};
export const STYLE: string = ${JSON.stringify(bundle('styles/index.css'))};
`;

// An untouched file keeps the last build fresh.
if (!existsSync(TARGET) || readFileSync(TARGET, 'utf8') !== source) writeFileSync(TARGET, source);
