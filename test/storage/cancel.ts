import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import { connect, TLSSocket } from 'node:tls';
import { waitFor } from '../support/app.js';
import { onRealServer, type TestDatabase } from '../support/database.js';
import { removeServers, startPgBouncer } from '../support/servers.mjs';
import { direct, onMysql, onPostgres, reachedBy, startGateway, transactional } from './server.js';
import { range, useStage } from './stage.js';

const pem = (name: string) => readFileSync(new URL(`../sending/certificates/${name}`, import.meta.url));
const secured = (socket: Socket) =>
  new TLSSocket(socket, { isServer: true, cert: pem('server.pem'), key: pem('server.key') });
const SSL_REQUEST = 80_877_103;

onRealServer('a handler that times out while its statement waits', () => {
  const stage = useStage();

  /** The handler locks row 1 and waits for row 2, which stays locked. Only a cancel frees row 1. */
  async function expectLockToBeFreed(database: TestDatabase, reached: TestDatabase, typeorm: object = {}, times = 1) {
    const admin = await stage.connect(database);
    await admin.query('CREATE TABLE accounts (id int PRIMARY KEY, total int)');
    await admin.query('INSERT INTO accounts VALUES (1, 0), (2, 0)');
    const locked: string[] = [];
    const app = await stage.start(reached, {
      typeorm,
      source: { handlerTimeout: '1500ms', retrySchedule: [] },
      controllers: [
        transactional(async (manager, { id, type }) => {
          if (type === 'quick') return;
          await manager.query('UPDATE accounts SET total = 1 WHERE id = 1');
          locked.push(id);
          await manager.query('UPDATE accounts SET total = 1 WHERE id = 2');
        }),
      ],
    });
    await admin.transaction(async (manager) => {
      await manager.query('UPDATE accounts SET total = 2 WHERE id = 2');
      for (const n of range(times)) {
        await app.post({ id: `e${n}`, type: 'a' });
        await waitFor(() => locked.includes(`e${n}`));
        const rows = await waitFor(() => admin.query('SELECT total FROM accounts WHERE id = 1 FOR UPDATE NOWAIT'));
        expect(rows).toEqual([{ total: 0 }]);
      }
    });
    await app.post({ id: 'next', type: 'quick' });
    await waitFor(async () => expect(await app.statuses()).toMatchObject({ e0: 'failed', next: 'processed' }));
  }

  it("is cancelled through a connector's stream", async () => {
    const database = direct(await stage.database());
    const port = await startGateway(stage, database, async (socket) => secured(socket));
    // As Cloud SQL's connector makes it: already connecting, and deaf to the driver's host and port.
    const stream = () => {
      const socket = connect({ host: '127.0.0.1', port, ca: pem('ca.pem') });
      return Object.assign(socket, { connect: () => socket });
    };
    const deadEnd = await startGateway(stage, database, () => new Promise(() => {}));
    await expectLockToBeFreed(database, reachedBy(database, { port: String(deadEnd) }), { extra: { stream } });
  });

  onMysql('on MySQL and MariaDB', () => {
    it("gives its place in the app's pool back", async () => {
      const database = await stage.database();
      await expectLockToBeFreed(database, database, { poolSize: 2 }, 2);
    });
  });

  onPostgres('on PostgreSQL', () => {
    afterAll(removeServers);

    it('is cancelled through a proxy that insists on TLS', async () => {
      const database = direct(await stage.database());
      const port = await startGateway(stage, database, async (socket) => {
        const [first] = (await once(socket, 'data')) as [Buffer];
        if (first.readInt32BE(4) !== SSL_REQUEST) return socket.destroy();
        socket.write('S');
        return secured(socket);
      });
      await expectLockToBeFreed(database, reachedBy(database, { port: String(port) }), { ssl: { ca: pem('ca.pem') } });
    });

    it('is cancelled through PgBouncer in transaction mode', async () => {
      const database = direct(await stage.database());
      const pooler = await startPgBouncer({ url: database.url! });
      stage.defer(pooler.stop);
      await expectLockToBeFreed(database, reachedBy(database, { port: String(pooler.port) }));
    });
  });
});
