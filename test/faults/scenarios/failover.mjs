// PostgreSQL with a synchronous standby, behind one address as a managed database is.
import assert from 'node:assert/strict';
import { query } from '../rig/databases.mjs';
import { underLoad } from '../rig/load.mjs';
import { SPARE_TYPE } from '../rig/rig.mjs';
import { now, sleep, until, within } from '../rig/tools.mjs';
import { RESUME_LIMIT_MS } from './processes.mjs';
import { databaseAway } from './servers.mjs';

const READ_ONLY_MS = 3_000;

async function promoteStandby(rig, meanwhile) {
  await rig.database.kill();
  await meanwhile();
  assert.deepEqual(await query(rig.standby, 'SELECT pg_promote() AS promoted'), [{ promoted: true }]);
  rig.proxy.target = rig.database = rig.standby;
}

/** The connections that were opened meanwhile stay on the standby, and it goes on answering them. */
async function visitStandby({ proxy, database, standby }) {
  const { opened } = proxy;
  proxy.target = standby;
  proxy.cut();
  await sleep(READ_ONLY_MS);
  proxy.target = database;
  assert.ok(proxy.opened > opened, 'No connection reached the standby.');
}

/** Gives the time until an instance has taken an event and a message, and both are done. */
async function timeRoundTrip(rig, first) {
  const from = now();
  const event = rig.ledger.addEvent({ type: 'transactional' });
  const [[message]] = await Promise.all([
    rig.emit([{ type: SPARE_TYPE }], 'alone', { first }),
    rig.send(event, { first }),
  ]);
  await until('the handler and the delivery', () => rig.ledger.notes(event, 'end')[0] && message.arrivals[0]);
  return now() - from;
}

export default [
  {
    name: 'failover: the standby is promoted',
    database: 'replicated',
    run: (rig) => databaseAway(rig, (meanwhile) => promoteStandby(rig, meanwhile)),
  },
  {
    name: 'failover: new connections reach a read-only node',
    database: 'replicated',
    run: (rig) =>
      underLoad(rig, {}, async () => {
        await visitStandby(rig);
        const from = now();
        const [roundTrips] = await Promise.all([
          Promise.all(rig.instances.map((instance) => timeRoundTrip(rig, instance))),
          // One bad connection in a pool refuses only some requests, so the load goes on past the limit.
          sleep(RESUME_LIMIT_MS + READ_ONLY_MS),
        ]);
        return {
          from,
          notes: [
            within(RESUME_LIMIT_MS, Math.max(0, rig.refusedAt - from), 'last refusal after'),
            within(RESUME_LIMIT_MS, Math.max(...roundTrips), 'handling and sending resumed in'),
          ],
        };
      }),
  },
];
