// Every kind of fault, overlapping, in a seeded order, on instances whose clocks disagree.
import { describe, startLoad } from '../rig/load.mjs';
import { LOAD_TYPES } from '../rig/rig.mjs';
import { now, seconds, seeded, sleep, times } from '../rig/tools.mjs';
import { BAD_HANDLERS, BAD_MANNERS, sendHasty, sendInPieces } from './peers.mjs';
import { SKEWED } from './processes.mjs';
import { flushRedis, loseCommitReplies } from './servers.mjs';

const PAST_THE_LEASE_MS = 7_500;

/** Faults with the same `on` take turns, and all others overlap. `app` is any one of the three. */
const FAULTS = [
  { name: 'kill -9', on: 'app', inject: ({ app }) => app.restart('SIGKILL') },
  { name: 'SIGTERM', on: 'app', inject: ({ app }) => app.restart('SIGTERM') },
  {
    name: 'SIGSTOP',
    on: 'app',
    inject: ({ app }) => app.freeze().then((thaw) => sleep(PAST_THE_LEASE_MS).then(thaw)),
  },
  {
    name: 'pool exhausted',
    on: 'app',
    // The request itself may meet another fault.
    inject: ({ app }) => Promise.allSettled([app.control('exhaust', { ms: 2_000 }), sleep(2_000)]),
  },
  { name: 'database stopped', on: 'database', inject: ({ rig, pause }) => rig.restartDatabase('stop', pause) },
  { name: 'database killed', on: 'database', inject: ({ rig, pause }) => rig.restartDatabase('kill', pause) },
  { name: 'database frozen', on: 'database', inject: ({ rig, pause }) => rig.database.freeze(pause) },
  { name: 'connections cut', on: 'proxy', inject: ({ rig }) => rig.proxy.cut() },
  { name: 'commit replies lost', on: 'commits', inject: ({ rig }) => loseCommitReplies(rig) },
  { name: 'Redis flushed', on: 'redis', inject: ({ rig }) => flushRedis(rig) },
  {
    name: 'Redis killed',
    on: 'redis',
    inject: ({ rig: { redis }, pause }) => redis.kill().then(pause).then(redis.start),
  },
  { name: 'Redis frozen', on: 'redis', inject: ({ rig, pause }) => rig.redis.freeze(pause) },
  {
    name: 'bad handlers',
    on: 'handlers',
    inject: ({ rig }) => Promise.all(BAD_HANDLERS.map((fields) => sendHasty(rig, fields))),
  },
  {
    name: 'bad endpoints',
    on: 'endpoints',
    async inject({ rig: { customers }, random, pause }) {
      for (const manner of BAD_MANNERS) customers.manners.set(random.pick(LOAD_TYPES), manner);
      await pause();
      customers.recover();
    },
  },
  {
    name: 'bad providers',
    on: 'app',
    inject: ({ rig, app }) =>
      Promise.all(times(10, (index) => sendInPieces(rig, app, index % 2 ? { stopAfter: 5 } : {}))),
  },
];

const CRASHING_HANDLER = {
  name: 'crashing handler',
  on: 'handlers',
  inject: ({ rig }) => rig.send(rig.ledger.addEvent({ behaviour: 'crash', fails: true })),
};

/** Every kind once in each round, so that a short run has them all. */
function plan(random, rounds, crashes) {
  const shuffled = (faults) =>
    faults
      .map((fault) => [random(), fault])
      .sort(([a], [b]) => a - b)
      .map(([, fault]) => fault);
  return times(rounds, (round) => shuffled(round < crashes ? [...FAULTS, CRASHING_HANDLER] : FAULTS)).flat();
}

async function storm(rig, { count, durationMs, rounds, crashes, shape }) {
  const random = seeded(rig.seed, 'faults');
  const faults = plan(random, rounds, crashes);
  const began = now();
  const load = startLoad(rig, { ...shape, count, perSecond: (count * 1000) / durationMs });
  const turns = new Map();
  let [active, overlapping] = [0, 0];

  const injections = faults.map(async ({ name, on, inject }, index) => {
    const own = seeded(rig.seed, 'fault', index);
    const app = on === 'app' ? own.pick(rig.instances) : undefined;
    // By progress, not by time, so that on a slow machine too every fault meets load.
    const share = (0.95 * (index + own())) / faults.length;
    while (load.answered < share * count && !load.stopped) await sleep(50);
    const turn = (turns.get(app ?? on) ?? Promise.resolve()).then(async () => {
      await app?.ready();
      if (active++ > 0) overlapping++;
      if (process.env.TEST_LOGS)
        console.log(`${seconds(now() - began)}, ${load.answered} in, ${load.emitted} out: ${name}`);
      await inject({ rig, app, random: own, pause: () => sleep(300 + own.below(1_700)) });
      active--;
    });
    turns.set(app ?? on, turn);
    await turn;
  });
  const injected = Promise.all(injections);
  await Promise.all([
    injected,
    // Faults that had to wait their turn get the usual load.
    load.finished.then(async () => {
      const rest = startLoad(rig);
      await injected.finally(() => (rest.stopped = true));
      await rest.finished;
    }),
  ]).finally(() => (load.stopped = true));

  const from = now();
  const counts = await rig.settle({ mayFail: true });
  const unplanned = counts.failed - [...rig.ledger.events.values()].filter(({ fails }) => fails).length;
  return [
    `${faults.length} faults in ${seconds(from - began)}, ${overlapping} begun during another`,
    `caught up in ${seconds(rig.ledger.caughtUpMs(from))}`,
    `${describe(counts)} (${unplanned} of them not meant to)`,
  ];
}

export const LONG_RUN = {
  name: 'the long run',
  instances: SKEWED,
  alone: true,
  run: (rig) =>
    storm(rig, {
      count: 100_000,
      durationMs: 110_000,
      rounds: 7,
      crashes: 2,
      shape: { senders: 256, transactional: 0.1, perEmit: 25 },
    }),
};

const oneRound = (rig) => storm(rig, { count: 2_000, durationMs: 10_000, rounds: 1, crashes: 0 });

export default [
  { name: 'all faults mixed, on PostgreSQL', instances: SKEWED, run: oneRound },
  { name: 'all faults mixed, on MariaDB', database: 'mariadb', instances: SKEWED, run: oneRound },
];
