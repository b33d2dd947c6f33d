// Handlers, endpoints and providers that misbehave.
import assert from 'node:assert/strict';
import { underLoad } from '../rig/load.mjs';
import { HASTY_TYPES, requestFor } from '../rig/rig.mjs';
import { now, post, seconds, sleep, times, until, within } from '../rig/tools.mjs';

export const BAD_HANDLERS = [
  { behaviour: 'throw', type: 'plain', fails: true },
  { behaviour: 'throw', type: 'transactional', fails: true },
  { behaviour: 'hang', type: 'plain', fails: true },
  { behaviour: 'hang', type: 'transactional', fails: true },
  { behaviour: 'late-write', type: 'transactional', retried: true },
];
const FAILING_MANNERS = ['hang', 'reset', 'never-final'];
export const BAD_MANNERS = [...FAILING_MANNERS, 'trickle-head', 'trickle-body', 'endless'];

export const sendHasty = (rig, fields) => rig.send(rig.ledger.addEvent({ source: 'hasty', ...fields }));

/** Sends a signed event in ten pieces. With `stopAfter` it stops part way, and hangs up or not. */
export async function sendInPieces(rig, instance, { stopAfter = Infinity, hangsUp = true } = {}) {
  const event = rig.ledger.addEvent({ refused: stopAfter < Infinity });
  const { headers, body } = requestFor(event);
  const size = Math.ceil(body.length / 10);
  const write = async (out) => {
    for (let piece = 0; piece < 10; piece++) {
      if (piece === stopAfter) return hangsUp && out.destroy();
      out.write(body.slice(piece * size, (piece + 1) * size));
      await sleep(100);
    }
    out.end();
  };
  const timeoutMs = hangsUp ? 10_000 : 60_000;
  const answer = await post(instance, '/main', {
    headers: { ...headers, 'content-length': body.length },
    write,
    timeoutMs,
  });
  if (answer.status === 200) event.answeredAt = now();
  else if (!event.refused) await rig.send(event);
  return answer;
}

async function failure(rig, events) {
  const hasFailed = async () => {
    const failed = await rig.ask('failed');
    return events.every(({ id }) => failed.events.includes(id));
  };
  await until('the events to fail', hasFailed, { everyMs: 250, limitMs: 90_000 });
}

export default [
  {
    name: 'a handler crashes the process every time',
    run: (rig) =>
      underLoad(rig, {}, async (load) => {
        const began = now();
        const [first] = rig.instances;
        // Slow neighbours on both sides are in the same process when it dies, and are claimed again together with it.
        const neighbour = (type) => ({ type, behaviour: 'slow' });
        const events = [neighbour('plain'), { behaviour: 'crash', fails: true }, neighbour('transactional')].map(
          (fields) => rig.ledger.addEvent(fields),
        );
        await Promise.all(events.map((event) => rig.send(event, { first })));
        await failure(rig, [events[1]]);
        await load.progress(1);
        const crashes = rig.ledger.notes(events[1], 'crash').length;
        return { notes: [`failed after ${crashes} crashes and ${seconds(now() - began)}`] };
      }),
  },
  {
    name: 'handlers throw, hang, and write after their timeout',
    run: (rig) =>
      underLoad(rig, {}, async () => {
        const events = await Promise.all(BAD_HANDLERS.map((fields) => sendHasty(rig, fields)));
        await until('the late write', () => rig.ledger.notes(events.at(-1), 'late')[0]);
        await failure(
          rig,
          events.filter(({ fails }) => fails),
        );
      }),
  },
  {
    name: 'handlers hang in a query',
    run: (rig) =>
      underLoad(rig, {}, async () => {
        // Their three attempts each take more connections than the instances have for handlers.
        const fields = { behaviour: 'hang-in-query', type: 'transactional', fails: true };
        const began = now();
        await failure(rig, await Promise.all(times(6, () => sendHasty(rig, fields))));
        const notes = [within(30_000, now() - began, 'failed in')];
        const sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
        await until('the queries to be cancelled', async () => (await rig.query(sleeping)).length === 0, {
          limitMs: 20_000,
        });
        return { notes };
      }),
  },
  {
    // The driver gives up on the rollback too, which leaves a live connection with its transaction open.
    name: "a handler's query outlasts the driver's query_timeout",
    slow: true,
    instances: times(3, () => ({ queryTimeoutMs: 400 })),
    run: (rig) =>
      underLoad(rig, {}, async () => {
        await failure(rig, [await sendHasty(rig, { behaviour: 'slow-query', type: 'transactional', fails: true })]);
        await sleep(2_000);
      }),
  },
  {
    name: 'endpoints hang, reset, trickle and reply without end',
    run: (rig) =>
      underLoad(rig, { once: true }, async () => {
        const { customers } = rig;
        const wanted = BAD_MANNERS.flatMap((manner, index) => {
          const type = HASTY_TYPES[index];
          customers.manners.set(type, manner);
          return times(2, () => ({ type, fails: FAILING_MANNERS.includes(manner) }));
        });
        const from = now();
        const messages = await rig.emit(wanted);
        const isOver = async () => {
          const failed = await rig.ask('failed');
          return messages.every(({ id, fails, arrivals }) => (fails ? failed.messages.includes(id) : arrivals[0]));
        };
        await until('the deliveries to end', isOver, { everyMs: 250 });
        await until('the sender to hang up', () => customers.open.size === 0);
        customers.manners.clear();
        return { from: now(), notes: [`three attempts of 2 s ended in ${seconds(now() - from)}`] };
      }),
  },
  {
    name: 'providers trickle or abandon a body',
    run: (rig) =>
      underLoad(rig, { once: true }, async () => {
        const send = (how) => Promise.all(times(30, (index) => sendInPieces(rig, rig.instances[index % 3], how)));
        const [trickled] = await Promise.all([send(), send({ stopAfter: 5 })]);
        assert.deepEqual([...new Set(trickled.map(({ status }) => status))], [200]);
      }),
  },
  {
    name: 'providers stop in the middle of a body and stay connected',
    slow: true,
    run: (rig) =>
      underLoad(rig, { once: true }, async () => {
        const answers = await Promise.all(
          times(30, (index) => sendInPieces(rig, rig.instances[index % 3], { stopAfter: 5, hangsUp: false })),
        );
        assert.deepEqual([...new Set(answers.map(({ status }) => status))], [408]);
        return { notes: [within(35_000, Math.max(...answers.map(({ tookMs }) => tookMs)), 'refused in')] };
      }),
  },
];
