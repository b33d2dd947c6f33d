// The suite must be able to fail: each of these runs a scenario on a copy of the product with one safeguard removed.
import { Violation } from '../rig/ledger.mjs';
import { freezePastLease } from './processes.mjs';
import { stopPostgres } from './servers.mjs';

function caught(name, mutation, scenario, kind) {
  return {
    name: `the ledger catches ${name}`,
    mutation,
    async run(rig) {
      try {
        await scenario(rig);
      } catch (error) {
        if (error instanceof Violation && error.kinds.includes(kind)) return [error.message];
        throw error;
      }
      throw new Error(
        `The ledger did not find "${kind}". Either it is blind to that, or the safeguard has left ${mutation.file}.`,
      );
    },
  };
}

export default [
  caught(
    'a fence removed from the closing mark',
    {
      file: 'src/database/migrations/first-format.ts',
      find: 'WHERE seq = event AND lease = holder',
      replace: 'WHERE seq = event',
    },
    (rig) => freezePastLease(rig),
    'effect repeated',
  ),
  caught(
    'a fence removed from the mark of progress',
    {
      file: 'src/handling/event-leases.ts',
      find: "seq = ${job.seq} AND lease = ${job.lease} AND status = 'pending'",
      replace: 'seq = ${job.seq}',
    },
    (rig) => freezePastLease(rig, 'transactional.first'),
    'effect repeated',
  ),
  caught(
    'an answer sent before the commit',
    {
      file: 'src/handling/inbox.ts',
      find: 'this.commits.add(arrival)',
      replace: 'Promise.resolve(void this.commits.add(arrival).catch(() => {}))',
    },
    stopPostgres,
    'lost',
  ),
];
