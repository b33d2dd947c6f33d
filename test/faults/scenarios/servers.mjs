import assert from 'node:assert/strict';
import { Redis } from 'ioredis';
import { underLoad } from '../rig/load.mjs';
import { requestFor, SPARE_TYPE } from '../rig/rig.mjs';
import { now, post, sleep, times, until, within } from '../rig/tools.mjs';
import { ONE_RECEIVER, RESUME_LIMIT_MS } from './processes.mjs';

const REFUSAL_LIMIT_MS = 5_000;

/** Each kind of write that commits. */
const COMMITS = [
  /INSERT INTO hookline_events/,
  /INSERT INTO hookline_messages/,
  /INSERT INTO effects/,
  /INSERT (IGNORE )?INTO orders/,
  update('events', 'crash_count'),
  update('events', 'status'),
  update('deliveries', 'status'),
  update('lanes', "lease = [$']"),
  update('lanes', 'lease = NULL'),
];

/** Matches an UPDATE by its first assignment, as PostgreSQL or MariaDB gets it. */
function update(table, assignment) {
  return new RegExp(`UPDATE hookline_${table} (AS t|t|t, .*? v) SET (t\\.)?${assignment}`, 's');
}

/** Loses the reply to one commit of each kind. It fails when the module no longer writes a statement like one. */
export async function loseCommitReplies(rig) {
  for (const pattern of COMMITS) {
    const trap = rig.proxy.loseCommitReply(pattern);
    await until(`a statement like ${pattern}`, () => trap.sprung);
  }
}

export async function flushRedis(rig) {
  const client = new Redis(rig.redis.url);
  await client.flushall().finally(() => client.disconnect());
}

/** Sends events to every instance while the database is away, and afterwards again those that were refused. */
async function outage(rig, takeAway) {
  const events = times(30, () => rig.ledger.addEvent({}));
  let answers;
  await takeAway(async () => {
    answers = await Promise.all(
      events.map(async (event, index) => {
        // Spread out, so that some wait behind a write that hangs.
        await sleep(index * 30);
        return post(rig.instances[index % 3], '/main', requestFor(event));
      }),
    );
  });
  const from = now();
  await Promise.all(
    events.map((event, index) => (answers[index].status === 200 ? (event.answeredAt = from) : rig.send(event))),
  );
  return { from, answers, notes: [within(RESUME_LIMIT_MS, now() - from, 'accepting again in')] };
}

export async function databaseAway(rig, takeAway) {
  let answers;
  const notes = await underLoad(rig, {}, async () => ({ answers } = await outage(rig, takeAway)));
  const slowest = within(REFUSAL_LIMIT_MS, Math.max(...answers.map(({ tookMs }) => tookMs)), 'slowest 503');
  assert.deepEqual([...new Set(answers.map(({ status }) => status))], [503]);
  return [slowest, ...notes];
}

/** Times an emit on the instance that has no worker, which is the one that needs Redis to wake another. */
async function timeWakeUp(rig) {
  const from = now();
  const [message] = await rig.emit([{ type: SPARE_TYPE }], 'alone', { first: rig.instances[0] });
  const { at } = await until('the delivery', () => message.arrivals[0]);
  return { notes: [within(RESUME_LIMIT_MS, at - from, 'emit to delivery')] };
}

function redisScenario(name, around) {
  return {
    name,
    instances: ONE_RECEIVER,
    run: (rig) =>
      underLoad(rig, { once: true }, (load) => around(rig, () => load.progress(50).then(() => timeWakeUp(rig)))),
  };
}

async function withoutRedis(rig, meanwhile) {
  await rig.redis.kill();
  const outcome = await meanwhile();
  await rig.redis.start();
  return outcome;
}

export const stopPostgres = (rig) => databaseAway(rig, (meanwhile) => rig.restartDatabase('stop', meanwhile));

export default [
  { name: 'PostgreSQL stopped and started', run: stopPostgres },
  {
    name: 'PostgreSQL killed and started',
    run: (rig) => databaseAway(rig, (meanwhile) => rig.restartDatabase('kill', meanwhile)),
  },
  {
    name: 'PostgreSQL frozen',
    // The 503 is due after 4 s of the 5 s allowed, and a neighbour that starts its apps can take the rest.
    alone: true,
    run: (rig) => databaseAway(rig, (meanwhile) => rig.database.freeze(meanwhile)),
  },
  {
    name: 'database connections cut',
    run: (rig) =>
      underLoad(rig, {}, async (load) => {
        for (let round = 0; round < 5; round++) {
          await load.progress(10);
          assert.ok(rig.proxy.cut() > 0);
        }
        rig.proxy.farewells = 20;
        rig.proxy.cut();
        await until('connections to end as they open', () => rig.proxy.farewells === 0);
      }),
  },
  {
    name: 'replies to commits lost',
    run: (rig) =>
      underLoad(rig, {}, async () => {
        await loseCommitReplies(rig);
        await loseCommitReplies(rig);
      }),
  },
  {
    name: "a connection falls silent at a handler's commit",
    slow: true,
    run: (rig) =>
      underLoad(rig, {}, async () => {
        // As many as the three instances have connections for handlers.
        const traps = times(15, () => rig.proxy.loseCommitReply(/INSERT INTO effects/, { silently: true }));
        await until('the commits', () => traps.every(({ sprung }) => sprung));
      }),
  },
  {
    name: "the app's pool exhausted",
    run: (rig) =>
      underLoad(rig, { once: true }, async () => {
        const holdMs = 7_000;
        const endsAt = now() + holdMs;
        const [instance] = rig.instances;
        assert.equal((await instance.control('exhaust', { ms: holdMs })).held, 10);
        const from = now();
        await rig.send(rig.ledger.addEvent({ type: 'transactional' }), { first: instance });
        await rig.emit([{ type: SPARE_TYPE }], 'alone', { first: instance });
        const notes = [within(REFUSAL_LIMIT_MS, now() - from, 'answered and emitted in')];
        await sleep(endsAt - now());
        return { notes };
      }),
  },
  redisScenario('Redis flushed', (rig, probe) => flushRedis(rig).then(probe)),
  redisScenario('Redis killed', withoutRedis),
  redisScenario('Redis frozen', (rig, probe) => rig.redis.freeze(probe)),
  redisScenario('Redis absent at start-up', (rig, probe) =>
    withoutRedis(rig, async () => {
      await Promise.all(rig.instances.map((instance) => instance.restart('SIGTERM')));
      return probe();
    }),
  ),
];
