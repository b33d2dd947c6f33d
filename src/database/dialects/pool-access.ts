import type { EventEmitter } from 'node:events';
import { promisify } from 'node:util';

/** How to tell and drop a driver's read-only connections. A loan is what TypeORM's `obtainMasterConnection` gives. */
export interface PoolAccess {
  connectionOf(loan: unknown): object;
  drop(loan: unknown): void;
  isReadOnly(connection: object): Promise<boolean>;
  /** A false alarm costs one question to each connection. */
  isReadOnlyError(error: { code?: unknown }): boolean;
}

interface PostgresConnection extends EventEmitter {
  query(text: string): Promise<{ rows: { transaction_read_only: string }[] }>;
}
type PostgresLoan = [PostgresConnection, release: (destroy: boolean) => void];

const ignore = (): void => {};

/** A client's failure ends the process unless someone listens. Its next statement reports the failure. */
export function outliveErrors(client: EventEmitter): void {
  if (!client.listeners('error').includes(ignore)) client.on('error', ignore);
}

export const POSTGRES_POOL: PoolAccess = {
  connectionOf: ([client]: PostgresLoan) => client,
  drop: ([, release]: PostgresLoan) => release(true),
  async isReadOnly(client: PostgresConnection) {
    outliveErrors(client);
    return (await client.query('SHOW transaction_read_only')).rows[0]?.transaction_read_only === 'on';
  },
  isReadOnlyError: ({ code }) => code === '25006',
};

interface MysqlConnection {
  query(text: string, done: (error: Error | null, rows: unknown[]) => void): void;
  destroy(): void;
}

/** Aurora's readers set `innodb_read_only`. The last two names are one setting, which servers call differently. */
const READ_ONLY_SETTINGS = `SHOW VARIABLES WHERE Value <> 'OFF'
  AND Variable_name IN ('read_only', 'innodb_read_only', 'transaction_read_only', 'tx_read_only')`;
const READ_ONLY_ERROR = /^ER_(OPTION_PREVENTS_STATEMENT|CANT_LOCK|\w*READ_?ONLY\w*)$/;

export const MYSQL_POOL: PoolAccess = {
  connectionOf: (connection: MysqlConnection) => connection,
  drop: (connection: MysqlConnection) => connection.destroy(),
  isReadOnly: async (connection: MysqlConnection) =>
    (await promisify(connection.query).call(connection, READ_ONLY_SETTINGS)).length > 0,
  isReadOnlyError: ({ code }) => READ_ONLY_ERROR.test(String(code)),
};
