// The fault suite. docs/guarantees.md describes it.
//   npm run test:faults                      the short run
//   npm run test:faults -- redis kill        only the scenarios whose names hold one of these words
//   npm run test:faults -- --full            also the slow scenarios, and the limits at full size
//   npm run test:faults -- --long --seed 2   100,000 events each way under more than 100 faults
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { prepareBuilds } from './rig/build.mjs';
import { Rig } from './rig/rig.mjs';
import { now, seconds, sleep } from './rig/tools.mjs';
import failover from './scenarios/failover.mjs';
import limits from './scenarios/limits.mjs';
import mixed, { LONG_RUN } from './scenarios/mixed.mjs';
import mutations from './scenarios/mutations.mjs';
import peers from './scenarios/peers.mjs';
import processes from './scenarios/processes.mjs';
import servers from './scenarios/servers.mjs';

const { values: options, positionals: words } = parseArgs({
  allowPositionals: true,
  options: { long: { type: 'boolean' }, full: { type: 'boolean' }, seed: { type: 'string', default: '1' } },
});
const SCENARIO_LIMIT_MS = options.long || options.full ? 900_000 : 240_000;

const isNamed = ({ name }) => words.some((word) => name.toLowerCase().includes(word.toLowerCase()));
const scenarios = options.long
  ? [LONG_RUN]
  : [...peers, ...servers, ...failover, ...processes, ...mixed, ...mutations, ...limits].filter((scenario) =>
      words.length > 0 ? isNamed(scenario) : options.full || !scenario.slow,
    );

const folder = mkdtempSync(join(tmpdir(), 'hookline-faults-'));
const rigs = new Set();
process.on('exit', () => {
  for (const rig of rigs) for (const instance of rig.instances) instance.remove();
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

const appWith = prepareBuilds(folder);
const totals = { passed: 0, failed: 0 };

/** Takes scenarios off the queue until it is empty. They share a rig for as long as they leave it sound. */
async function work(queue) {
  let rig;
  for (let scenario; (scenario = queue.shift());) {
    // A mutation may be in the schema.
    const hasOwnServers = scenario.mutation || scenario.database;
    if (hasOwnServers) rig = void (await rig?.close());
    rigs.add((rig ??= new Rig(folder, appWith)));
    const began = now();
    const report = (verdict, text) =>
      console.log(`${verdict} ${scenario.name} (${seconds(now() - began)})\n     ${text}`);
    let isSound = !scenario.leavesBacklog && !hasOwnServers;
    try {
      const notes = await Promise.race([
        rig.begin(scenario, options.seed).then(() => scenario.run(rig, options)),
        sleep(SCENARIO_LIMIT_MS).then(() => Promise.reject(new Error('The scenario did not end.'))),
      ]);
      report('ok  ', notes.join('; '));
      totals.passed++;
    } catch (error) {
      isSound = false;
      report('FAIL', [error.stack, ...rig.instances.map((instance) => instance.logTail())].join('\n--- app log ---\n'));
      totals.failed++;
    }
    if (!isSound) rig = void (await rig.close());
  }
  await rig?.close();
}

// Most of a scenario is waiting for a lease to run out, so two run side by side. Those with like settings are
// neighbours, as a change of settings restarts the apps. Those that fill the machine, or have a tight limit, run alone.
const settingsOf = ({ instances, mutation, database }) => JSON.stringify([mutation, database, instances]);
const sharing = scenarios.filter(({ alone }) => !alone);
const queue = [...new Set(sharing.map(settingsOf))].flatMap((key) =>
  sharing.filter((each) => settingsOf(each) === key),
);
await Promise.all([work(queue), work(queue)]);
await work(scenarios.filter(({ alone }) => alone));

console.log(`${totals.passed} passed, ${totals.failed} failed`);
process.exit(totals.failed === 0 && totals.passed > 0 ? 0 : 1);
