import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { Controller } from '@nestjs/common';
import { WebhookHandler, WebhookSource, WebhookTransaction, type WebhookEvent } from 'nestjs-hookline';
import type { DataSource, EntityManager } from 'typeorm';
import { databaseKind, type TestDatabase } from '../support/database.js';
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

/** A role with no rights of its own, and the database as that role reaches it. */
export async function createRole(stage: Stage, admin: DataSource, database: TestDatabase) {
  const name = `role_${randomBytes(6).toString('hex')}`;
  await admin.query(`CREATE USER ${name} ${dialect === 'postgres' ? 'PASSWORD' : 'IDENTIFIED BY'} 'secret'`);
  stage.defer(() => admin.query(`${dialect === 'postgres' ? `DROP OWNED BY ${name}; ` : ''}DROP USER ${name}`));
  // MySQL refuses the connection of a user who has no right at all in the database.
  if (dialect === 'mysql') await admin.query(`GRANT SHOW VIEW ON ${nameOf(database)}.* TO ${name}`);
  return { name, database: reachedBy(database, { username: name, password: 'secret' }) };
}

/** A loopback port that leads to whichever port `target` gives when a connection arrives. */
export async function startSwitch(stage: Stage, target: () => number) {
  const sockets = new Set<Socket>();
  const server = createServer((near) => {
    const far = connect(target(), '127.0.0.1');
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      sockets.add(from);
      from.setNoDelay().pipe(to);
      from.on('error', () => {}).on('close', () => (sockets.delete(from), to.destroy()));
    }
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const cut = () => sockets.forEach((socket) => socket.destroy());
  stage.defer(() => (server.close(), cut()));
  return { port: String((server.address() as AddressInfo).port), cut };
}
