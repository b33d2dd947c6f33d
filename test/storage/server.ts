import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { pipeline } from 'node:stream';
import { Controller } from '@nestjs/common';
import {
  WebhookHandler,
  webhookMigrations,
  WebhookSource,
  WebhookTransaction,
  type WebhookEvent,
} from 'nestjs-hookline';
import type { DataSource, EntityManager } from 'typeorm';
import { databaseKind, unpooled, type TestDatabase } from '../support/database.js';
import { dialect, type Stage } from './stage.js';

// For specs that need a database server, its roles or its sockets.

export const onPostgres = databaseKind === 'postgres' ? describe : describe.skip;
export const onMysql = dialect === 'mysql' ? describe : describe.skip;

/** A controller at /hooks whose handler has a transaction. */
export function transactional(handle: (manager: EntityManager, event: WebhookEvent<any>) => unknown) {
  @Controller('hooks')
  @WebhookSource('shop')
  class Hooks {
    @WebhookHandler('*')
    handle(@WebhookTransaction() manager: EntityManager, event: WebhookEvent) {
      return handle(manager, event);
    }
  }
  return Hooks;
}

export const nameOf = (database: TestDatabase) => new URL(database.url!).pathname.slice(1);

/** The same database, reached with other parts in its URL. */
export function reachedBy(database: TestDatabase, parts: Partial<URL>): TestDatabase {
  const url = Object.assign(new URL(database.url!), parts).href;
  return Object.create(database, { url: { value: url }, options: { value: { ...database.options, url } } });
}

/** The same database past the run's pooler. */
export const direct = (database: TestDatabase) => reachedBy(database, { href: unpooled(database.url!) });

/** A role with no rights of its own, and the database as that role reaches it. */
export async function createRole(stage: Stage, admin: DataSource, database: TestDatabase) {
  const username = `role_${randomBytes(6).toString('hex')}`;
  // A user for every host would lose to MariaDB's anonymous one for localhost.
  const host = dialect === 'mysql' && (await admin.query("SELECT SUBSTRING_INDEX(USER(), '@', -1) AS host"))[0].host;
  const name = host ? `${username}@'${host}'` : username;
  // MySQL takes a password only over TLS.
  const password = dialect === 'postgres' ? 'secret' : '';
  await admin.query(`CREATE USER ${name} ${password && `PASSWORD '${password}'`}`);
  stage.defer(() => admin.query(`${dialect === 'postgres' ? `DROP OWNED BY ${name}; ` : ''}DROP USER ${name}`));
  // MySQL refuses the connection of a user who has no right at all in the database.
  if (dialect === 'mysql') await admin.query(`GRANT SHOW VIEW ON ${nameOf(database)}.* TO ${name}`);
  return { name, database: reachedBy(database, { username, password }) };
}

/** A loopback server that hands each connection to `accept`, which gives the stream to pass on to the database. */
export async function startGateway(stage: Stage, database: TestDatabase, accept: (socket: Socket) => Promise<Socket>) {
  const { hostname, port } = new URL(database.url!);
  const sockets = new Set<Socket>();
  const server = createServer(async (socket) => {
    sockets.add(socket.setNoDelay().on('error', () => {}));
    const near = await accept(socket);
    const far = connect(Number(port), hostname).setNoDelay();
    pipeline(near, far, near, () => {});
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  stage.defer(() => (server.close(), sockets.forEach((socket) => socket.destroy())));
  return (server.address() as AddressInfo).port;
}

/** The released format, with no record in TypeORM's table of migrations. */
export async function createFirstFormat(dataSource: DataSource) {
  const runner = dataSource.createQueryRunner();
  await new webhookMigrations[0]().up(runner).finally(() => runner.release());
}
