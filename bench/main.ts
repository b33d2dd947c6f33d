import { cpus } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { table, type Row } from './harness/measure.js';
import { Rig } from './harness/rig.js';
import { AT_SIZE } from './scenarios/at-size.js';
import { QUIET } from './scenarios/quiet.js';
import { RECEIVING } from './scenarios/receiving.js';
import { SENDING } from './scenarios/sending.js';

const SCENARIO_LIMIT_MS = 15 * 60_000;

const all = Object.entries({ ...RECEIVING, ...SENDING, ...QUIET, ...AT_SIZE });
const filters = process.argv.slice(2);
const chosen =
  filters.length === 0 ? all : filters.flatMap((filter) => all.filter(([name]) => name.startsWith(filter)));
if (chosen.length === 0) {
  console.error(
    `Usage: npm run bench -- [start of a name ...]\n\n${all
      .map(([name]) => name)
      .sort()
      .join('\n')}`,
  );
  process.exit(filters.includes('--help') ? 0 : 2);
}

// Exiting is what stops the servers and the apps.
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

const rig = new Rig();
const rows: Row[] = [];
for (const [index, [name, scenario]] of chosen.entries()) {
  process.stderr.write(`[${index + 1}/${chosen.length}] ${name}\n`);
  try {
    const overdue = sleep(SCENARIO_LIMIT_MS, undefined, { ref: false }).then(() =>
      Promise.reject(new Error('It did not finish in time.')),
    );
    const found = await Promise.race([scenario(rig), overdue]);
    rows.push(...found);
    process.stderr.write(`${table(found).split('\n').slice(2).join('\n')}\n`);
  } catch (error) {
    console.error(`${name} failed:`, error);
    process.exitCode = 1;
  }
  await rig.cleanUp();
}
console.log(`\n${cpus().length} × ${cpus()[0]?.model}, Node ${process.versions.node}\n\n${table(rows)}`);
process.exit();
