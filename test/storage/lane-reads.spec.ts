import { databaseKind } from '../support/database.js';
import { useStage } from './stage.js';

const BACKLOG = 100_000;
/** Long, so that the lanes' index is a level deeper than the index of all due rows. */
const LANE = 'ep_'.padEnd(60, 'x');
const stage = useStage();

const backlog = (dueAt: string, rows = BACKLOG) => `
  INSERT INTO hookline_deliveries (created_at, due_at, status, type, type_key, tenant_key, lane, message_id)
  SELECT n, ${dueAt}, 'pending', 'a', 'a', '', '${LANE}' || n % 2, 'msg' FROM generate_series(1, ${rows}) n`;

// Either makes the index of all due rows look cheaper than the lane's own.
const STATISTICS = {
  'show few lanes': [backlog('n'), 'ANALYZE hookline_deliveries'],
  'show nothing due': [
    backlog('1', 20_000),
    "UPDATE hookline_deliveries SET status = 'succeeded', due_at = NULL",
    'VACUUM ANALYZE hookline_deliveries',
    backlog('1'),
    // With a million rows that one level tips the choice. With fewer, it must cost more.
    `DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET cpu_operator_cost = 0.1', current_database()); END $$`,
  ],
};

(databaseKind === 'postgres' ? it : it.skip).each(Object.entries(STATISTICS))(
  "an endpoint's deliveries are found without reading others' backlogs, when the statistics %s",
  async (_what, statements) => {
    const database = await stage.database();
    const api = await stage.start(database, { sends: true, webhooks: { worker: false } });
    const receiver = (await stage.partner()).receiver();
    await api.endpoints.create({ url: receiver.url });
    // Another instance holds the two lanes with the backlog.
    await api.dataSource.query(`
      ALTER TABLE hookline_deliveries SET (autovacuum_enabled = off);
      INSERT INTO hookline_lanes (id, lease, lease_ends_at) VALUES ('${LANE}0', 'other', 9e15), ('${LANE}1', 'other', 9e15)`);
    for (const statement of statements) await api.dataSource.query(statement);

    const worker = await stage.start(database, { sends: true });
    await worker.dispatcher.emit('a', null);
    await receiver.received(1);
    // A connection reports its counts when it ends.
    await worker.close();

    const [{ rows }] = await api.dataSource.query(
      "SELECT idx_tup_read AS rows FROM pg_stat_user_indexes WHERE indexrelname = 'hookline_deliveries_due'",
    );
    expect(Number(rows)).toBeLessThan(BACKLOG);
  },
);
