import js from '@eslint/js';
import { defineConfig } from 'eslint/config';
import { fileURLToPath } from 'node:url';
import ts from 'typescript-eslint';

// Each folder of src may import only those after it. docs/architecture.md gives the reasons.
const WAYS_IN = ['admin', 'cli', 'testing'];
const LAYERS = ['receiving', 'handling', 'sending', 'database', 'schemes', 'common'];

const BULLMQ = {
  group: ['bullmq', '@nestjs/bullmq'],
  allowTypeImports: true,
  message: 'BullMQ is an optional peer, so only the queue file may load it.',
};
const FRAMEWORK = { group: ['@nestjs/*', 'typeorm'], message: 'Schemes know nothing of Nest or the database.' };

const REAL_TIMERS = "Import it from common/timers.js, which an app's fake timers do not reach.";
const TIMER_GLOBALS = ['Timeout', 'Interval', 'Immediate'].flatMap((kind) => [`set${kind}`, `clear${kind}`]);

function importRules(layer, ...others) {
  const above = [...WAYS_IN, ...LAYERS.slice(0, LAYERS.indexOf(layer))];
  const upwards = {
    regex: `^(\\.\\./)+((${above.join('|')})/|webhooks\\.module\\.js$)`,
    message: `Imports point down only: ${LAYERS.join(' → ')}.`,
  };
  return { '@typescript-eslint/no-restricted-imports': ['error', { patterns: [upwards, ...others] }] };
}

export default defineConfig(
  { ignores: ['**/dist', '**/.cache', 'coverage', '**/*.generated.*'] },
  js.configs.recommended,
  ts.configs.recommended,
  {
    languageOptions: {
      globals: Object.fromEntries(Object.getOwnPropertyNames(globalThis).map((name) => [name, 'readonly'])),
    },
    rules: {
      eqeqeq: ['error', 'smart'],
      '@typescript-eslint/no-unused-vars': ['error', { argsIgnorePattern: '^_', ignoreRestSiblings: true }],
    },
  },
  {
    files: ['**/*.cjs'],
    languageOptions: { sourceType: 'commonjs' },
    rules: { '@typescript-eslint/no-require-imports': 'off' },
  },
  { files: ['test/**', 'bench/**'], rules: { '@typescript-eslint/no-explicit-any': 'off' } },
  {
    files: ['src/**/*.{ts,tsx}', 'examples/**/*.ts'],
    rules: { '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }] },
  },
  {
    files: ['src/**/*.{ts,tsx}'],
    languageOptions: {
      parserOptions: { projectService: true, tsconfigRootDir: fileURLToPath(new URL('..', import.meta.url)) },
    },
    rules: {
      '@typescript-eslint/await-thenable': 'error',
      '@typescript-eslint/no-floating-promises': 'error',
      '@typescript-eslint/no-misused-promises': 'error',
    },
  },
  {
    files: ['src/**/*.ts'],
    ignores: ['src/common/timers.ts', 'src/admin/ui/**', 'src/cli/**'],
    rules: {
      'no-restricted-globals': [
        'error',
        ...[...TIMER_GLOBALS, 'performance'].map((name) => ({ name, message: REAL_TIMERS })),
      ],
      'no-restricted-imports': [
        'error',
        { patterns: [{ group: ['node:timers', 'node:timers/*'], message: REAL_TIMERS }] },
      ],
    },
  },
  LAYERS.map((layer) => ({ files: [`src/${layer}/**`], rules: importRules(layer, BULLMQ) })),
  { files: ['src/schemes/**'], rules: importRules('schemes', BULLMQ, FRAMEWORK) },
  { files: ['src/sending/**/*queue*.ts'], rules: importRules('sending') },
);
