// Compiles every ```ts block of README.md and docs/ under `strict`, against the built package.
import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import ts from 'typescript';
import { ROOT } from './commands.mjs';

const { options } = ts.convertCompilerOptionsFromJson(
  {
    target: 'ES2023',
    module: 'NodeNext',
    moduleDetection: 'force',
    types: ['node', 'jest'],
    strict: true,
    isolatedModules: true,
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
    skipLibCheck: true,
    noEmit: true,
  },
  ROOT,
);

function blocksOf(page) {
  const markdown = readFileSync(join(ROOT, page), 'utf8');
  return [...markdown.matchAll(/^( *)```(?:ts|typescript)\b.*\r?\n([^]*?)^\1```/gm)].map((match) => {
    const line = markdown.slice(0, match.index).split('\n').length;
    // Padded, so that an error's line is the line in the page.
    return { page, path: join(ROOT, `${page}.${line}.ts`).replaceAll('\\', '/'), code: '\n'.repeat(line) + match[2] };
  });
}

const docs = readdirSync(join(ROOT, 'docs'), { recursive: true }).map((file) => join('docs', file));
const pages = ['README.md', ...docs].filter((page) => page.endsWith('.md') && existsSync(join(ROOT, page)));
const blocks = pages.flatMap(blocksOf);

const host = ts.createCompilerHost(options);
const { getSourceFile, readFile } = host;
const parsed = new Map();
host.readFile = (path) => blocks.find((block) => block.path === path)?.code ?? readFile(path);
host.getSourceFile = (path, ...rest) => parsed.get(path) ?? parsed.set(path, getSourceFile(path, ...rest)).get(path);

function countFailures(group) {
  const program = ts.createProgram({ rootNames: group.map(({ path }) => path), options, host });
  return group.filter(({ page, path }) => {
    const errors = ts.getPreEmitDiagnostics(program, program.getSourceFile(path));
    for (const { file, start, messageText } of errors) {
      const line = file ? file.getLineAndCharacterOfPosition(start).line + 1 : 1;
      console.error(`${page}:${line}: ${ts.flattenDiagnosticMessageText(messageText, '\n')}`);
    }
    return errors.length > 0;
  }).length;
}

// A block that augments a module would change the types that the others see.
const augments = ({ code }) => /^\s*declare (module|global)\b/m.test(code);
const groups = [blocks.filter((block) => !augments(block)), ...blocks.filter(augments).map((block) => [block])];
const failed = groups.reduce((sum, group) => sum + countFailures(group), 0);

console.log(`docs: ${blocks.length - failed} passed, ${failed} failed`);
process.exitCode = failed > 0 || blocks.length === 0 ? 1 : 0;
