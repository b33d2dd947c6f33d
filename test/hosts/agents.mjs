// Runs a compiled host app under real monitoring agents, which wrap Express's and Nest's functions.
import { once } from 'node:events';
import { cpSync } from 'node:fs';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { run } from '../../.ci/commands.mjs';
import { install, WORKSPACE } from './workspace.mjs';

const FOLDER = join(WORKSPACE, 'agents');
const TIMEOUT_MS = 180_000;
// New Relic 14 does not start on Node 20.
const NEWER_NODE = parseInt(process.versions.node) >= 22 ? process.execPath : process.env.NEWER_NODE;
const NODE_BY_AGENT = {
  'newrelic-13': process.execPath,
  'newrelic-14': NEWER_NODE,
  'dd-trace': process.execPath,
  opentelemetry: process.execPath,
};
if (!NEWER_NODE)
  console.log('skipped: newrelic-14. Run this on Node 22 or later, or give such a binary as NEWER_NODE.');

let installed;
function installAgents() {
  cpSync(join(import.meta.dirname, 'agents'), FOLDER, { recursive: true });
  return install(FOLDER, ['--ignore-scripts', '--omit=optional']);
}

async function receiveUnder(AGENT, cwd, DATABASE_URL) {
  await (installed ??= installAgents());
  const collector = createServer((request, response) => request.resume().on('end', () => response.end('{}')));
  await once(collector.listen(0, '127.0.0.1'), 'listening');
  // Nothing else of the environment, which might hold a developer's own keys for these agents.
  const env = { AGENT, DATABASE_URL, COLLECTOR_URL: `http://127.0.0.1:${collector.address().port}` };
  const args = ['--require', join(FOLDER, 'start.cjs'), 'dist/src/agent-main.js'];
  await run(NODE_BY_AGENT[AGENT], args, { cwd, env, timeout: TIMEOUT_MS }).finally(() => collector.close());
}

export function agentSteps(cwd, databaseUrl) {
  const agents = Object.keys(NODE_BY_AGENT).filter((agent) => NODE_BY_AGENT[agent]);
  return Object.fromEntries(
    agents.map((agent) => [`receives under ${agent}`, () => receiveUnder(agent, cwd, databaseUrl)]),
  );
}
