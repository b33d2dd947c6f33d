import { databaseKind } from '../support/database.js';
import { useStage } from './stage.js';

const BACKLOG = 100_000;
const stage = useStage();

(databaseKind === 'postgres' ? it : it.skip)(
  "an endpoint's deliveries are found without reading others' backlogs",
  async () => {
    const database = await stage.database();
    const api = await stage.start(database, { sends: true, webhooks: { worker: false } });
    const receiver = (await stage.partner()).receiver();
    await api.endpoints.create({ url: receiver.url });
    // Two lanes that another instance holds. Statistics that show so few lanes make the index of all due rows look cheap.
    await api.dataSource.query(`
    INSERT INTO hookline_lanes (id, lease, lease_ends_at) VALUES ('ep_0', 'other', 9e15), ('ep_1', 'other', 9e15);
    INSERT INTO hookline_deliveries (created_at, due_at, status, type, type_key, tenant_key, lane, message_id)
    SELECT n, n, 'pending', 'a', 'a', '', 'ep_' || n % 2, 'msg' FROM generate_series(1, ${BACKLOG}) n;
    ANALYZE hookline_deliveries`);

    const worker = await stage.start(database, { sends: true });
    await worker.dispatcher.emit('a', null);
    await receiver.received(1);
    // A connection reports its counts when it ends.
    await worker.close();

    const [{ rows }] = await api.dataSource.query(
      "SELECT SUM(idx_tup_read) AS rows FROM pg_stat_user_indexes WHERE relname = 'hookline_deliveries'",
    );
    expect(Number(rows)).toBeLessThan(BACKLOG);
  },
);
