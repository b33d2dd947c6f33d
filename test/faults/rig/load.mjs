import { LOAD_TYPES } from './rig.mjs';
import { now, seconds, seeded, sleep, times, until } from './tools.mjs';

export const USUAL_SENDERS = 64;
const KEYS_PER_SENDER = 4;

/**
 * Sends at most `count` events and commits as many messages, at `perSecond` each way. Every sender has keys of its own
 * and waits for each answer, so the order of a key is known. What a sender sends depends only on the seed.
 */
export function startLoad(rig, shape = {}) {
  const { count = 12_000, perSecond = 50, senders = USUAL_SENDERS, transactional = 0.3, perEmit = 5 } = shape;
  const { ledger } = rig;
  const began = now();
  const load = { answered: 0, emitted: 0, stopped: false };

  function inParallel(direction, callers, step) {
    return times(callers, async (caller) => {
      const random = seeded(rig.seed, direction, caller);
      const key = () => (random() < 0.3 ? `${ledger.name}-k${caller}.${random.below(KEYS_PER_SENDER)}` : undefined);
      for (let done = 0; done * callers < count;) {
        const dueAt = began + ((done * callers + caller) * 1000) / perSecond;
        while (now() < dueAt && !load.stopped) await sleep(Math.min(100, dueAt - now()));
        if (load.stopped) return;
        done += await step(random, key);
      }
    });
  }

  const providers = inParallel('in', senders, async (random, key) => {
    const type = random() < transactional ? 'transactional' : 'plain';
    const retried = random() < 0.01;
    const event = ledger.addEvent({ type, key: key(), retried, behaviour: retried ? 'throw-once' : undefined });
    // Providers repeat themselves, sometimes to two instances at once.
    await Promise.all(times(random() < 0.03 ? 2 : 1, () => rig.send(event)));
    load.answered++;
    return 1;
  });
  const emitters = inParallel('out', senders / 4, async (random, key) => {
    const mode = random.pick(['alone', 'alone', 'alone', 'commit', 'commit', 'rollback']);
    await rig.emit(
      times(perEmit, () => ({ type: random.pick(LOAD_TYPES), key: key() })),
      mode,
    );
    const committed = mode === 'rollback' ? 0 : perEmit;
    load.emitted += committed;
    return committed;
  });

  load.finished = Promise.all([...providers, ...emitters]).finally(() => (load.stopped = true));
  // Its failure is reported by whoever waits for it.
  load.finished.catch(() => {});
  /** Resolves when some more has been accepted in each direction. */
  load.progress = async (more) => {
    const { answered, emitted } = load;
    const isThere = () => load.stopped || (load.answered >= answered + more && load.emitted >= emitted + more);
    await until('the load to be accepted', isThere);
  };
  return load;
}

/**
 * Injects a fault under the usual load, and checks the ledger. `inject` resolves when the fault is over, and may give
 * `{ from, notes }`: another moment to time the recovery from, and its own measurements.
 */
export async function underLoad(rig, rules, inject) {
  const load = startLoad(rig);
  let outcome, from;
  try {
    await load.progress(25);
    outcome = await inject(load);
    from = outcome?.from ?? now();
    await load.progress(25);
  } finally {
    load.stopped = true;
  }
  await load.finished;
  const counts = await rig.settle(rules);
  return [...(outcome?.notes ?? []), `caught up in ${seconds(rig.ledger.caughtUpMs(from))}`, describe(counts)];
}

export function describe({ events, messages, repeats, failed }) {
  return `${events} in, ${messages} out, ${repeats} repeated, ${failed} failed`;
}
