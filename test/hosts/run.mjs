// Installs the package into real apps and runs the main job in each: node test/hosts/run.mjs [host]...
import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { cpSync, existsSync, readdirSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import pg from 'pg';
import { node, npm, ROOT } from '../../.ci/commands.mjs';
import { startPostgres, startRedis } from '../support/servers.mjs';
import { agentSteps } from './agents.mjs';
import { copyCheckout, install, WORKSPACE } from './workspace.mjs';

// The Nest 11 host pins the oldest versions that the peer ranges allow.
const HOSTS = {
  'nest12-esm': { source: tarball, queue: ['@nestjs/bullmq@12.0.0', 'bullmq@6.9.0', 'ioredis@6.2.0'] },
  'nest11-cjs': { source: gitUrl, queue: ['@nestjs/bullmq@11.0.0', 'bullmq@5.34.0'] },
};
const STEP_TIMEOUT_MS = 600_000;

async function tarball() {
  const cwd = copyCheckout('packed');
  symlinkSync(join(ROOT, 'node_modules'), join(cwd, 'node_modules'));
  await npm(['pack', '--silent'], { cwd });
  const file = readdirSync(cwd).find((name) => name.endsWith('.tgz'));
  return join(cwd, file);
}

function gitUrl() {
  return `git+${pathToFileURL(copyCheckout('repository'))}`;
}

const [postgres, redis] = await Promise.all([startPostgres({ fsync: false }), startRedis()]);

async function createDatabase(name) {
  const client = new pg.Client(postgres.url);
  await client.connect();
  await client.query(`CREATE DATABASE ${client.escapeIdentifier(name)}`).finally(() => client.end());
  return new URL(name, postgres.url).href;
}

// Apps skip this check, and a type that it would refuse silently becomes `any` there.
function assertOurDeclarationsCompile(cwd) {
  const args = ['node_modules/typescript/bin/tsc', '--noEmit', '--skipLibCheck', 'false'];
  const errors = spawnSync(process.execPath, args, { cwd, encoding: 'utf8' }).stdout.split('\n');
  assert.deepEqual(
    errors.filter((line) => line.startsWith('node_modules/nestjs-hookline/')),
    [],
  );
}

function stepsFor(name, DATABASE_URL) {
  const cwd = join(WORKSPACE, name);
  const inApp = { cwd, env: { ...process.env, DATABASE_URL, REDIS_URL: redis.url }, timeout: STEP_TIMEOUT_MS };
  const compile = (filter) => {
    cpSync(join(import.meta.dirname, 'app'), cwd, { recursive: true, filter });
    return node(['node_modules/typescript/bin/tsc'], { cwd });
  };
  return {
    'installs without BullMQ': async () => {
      cpSync(join(import.meta.dirname, name), cwd, { recursive: true });
      await install(cwd, [await HOSTS[name].source()]);
      assert.ok(!existsSync(join(cwd, 'node_modules/bullmq')), 'BullMQ was installed.');
    },
    'compiles under strict': () => compile((path) => !/sending[^/]*$/.test(path)),
    'has sound declaration files': () => assertOurDeclarationsCompile(cwd),
    'runs the hookline command': () => npm(['exec', '--no', '--', 'hookline', 'migrate'], inApp),
    'receives, then exits': () => node(['--test-reporter=spec', 'dist/src/receiving-main.js'], inApp),
    'receives under its own test runner': () => npm(['test', '--silent', '--', 'receiving'], inApp),
    ...agentSteps(cwd, DATABASE_URL),
    'compiles with BullMQ': () => install(cwd, HOSTS[name].queue).then(() => compile()),
    'sends, then exits': () => node(['--test-reporter=spec', 'dist/src/sending-main.js'], inApp),
    'sends under its own test runner': () => npm(['test', '--silent', '--', 'sending'], inApp),
  };
}

const tally = { passed: 0, failed: 0 };

async function check(name) {
  for (const [title, step] of Object.entries(stepsFor(name, await createDatabase(name)))) {
    try {
      await step();
      tally.passed++;
      console.log(`ok: ${name} ${title}`);
    } catch (error) {
      tally.failed++;
      return console.error(`FAILED: ${name} ${title}: ${error.message}`);
    }
  }
}

const chosen = process.argv.slice(2);
await Promise.all((chosen.length > 0 ? chosen : Object.keys(HOSTS)).map(check));
console.log(`hosts: ${tally.passed} passed, ${tally.failed} failed`);
process.exitCode = tally.failed > 0 ? 1 : 0;
