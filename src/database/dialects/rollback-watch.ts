import type { DataSource, QueryRunner } from 'typeorm';
import { messageOf } from '../../common/errors.js';
import type { Dialect } from './dialect.js';

// After some errors, such as a deadlock, MySQL and SQLite roll the whole transaction back and commit each later
// statement by itself. Code that catches the error would go on with half of its writes. PostgreSQL refuses those
// statements, and this file makes the others do the same.

/** Gives the error that later statements get, once the server has rolled the transaction back. */
export type RollbackWatch = () => Error | undefined;

type Callback = (error: Error | null, result?: { serverStatus?: number }, ...rest: unknown[]) => void;

interface MysqlConnection {
  query(...parameters: unknown[]): unknown;
  destroy(): void;
}

/** The bit of MySQL's status flags that says a transaction is open. */
const IN_TRANSACTION = 1;

/** Watches a runner whose transaction has begun, and that no other transaction will use. */
export function watchForRollback({ name }: Dialect, runner: QueryRunner): RollbackWatch | undefined {
  return name === 'mysql' ? watchMysql(runner) : name === 'sqlite' ? watchSqlite(runner) : undefined;
}

/**
 * The driver sends a queued statement the moment that the one before it fails. So statements queue here, and after a
 * failure the server is asked whether the transaction is still open.
 */
function watchMysql(runner: QueryRunner): RollbackWatch {
  const connect = runner.connect.bind(runner);
  let lost: Error | undefined;
  let previous = Promise.resolve();

  function send(connection: MysqlConnection, parameters: unknown[], callback: Callback, done: () => void): void {
    const end: Callback = (...outcome) => {
      done();
      callback(...outcome);
    };
    const [statement] = parameters as [string | { sql: string }];
    if (lost && !isRollback(typeof statement === 'string' ? statement : statement.sql)) return end(lost);
    const onResult: Callback = (error, ...rest) => {
      if (!error) return end(error, ...rest);
      const onStatus: Callback = (_failure, status) => {
        if (!((status?.serverStatus ?? 0) & IN_TRANSACTION)) lost ??= rolledBack(error);
        end(error);
      };
      connection.query('DO 0', onStatus);
    };
    try {
      connection.query(...parameters, onResult);
    } catch (error) {
      end(error as Error);
    }
  }

  runner.connect = async (): Promise<MysqlConnection> => {
    const connection = (await connect()) as MysqlConnection;
    const query = (...parameters: unknown[]): unknown => {
      // Without a callback it is a stream of rows.
      if (typeof parameters.at(-1) !== 'function') return connection.query(...parameters);
      const callback = parameters.pop() as Callback;
      previous = previous.then(() => new Promise((done) => send(connection, parameters, callback, done)));
      return undefined;
    };
    // The pool frees a destroyed connection's place only if it is told of the very object that it made.
    const own = { query, destroy: (): void => connection.destroy() };
    return new Proxy(connection, {
      get: (target, key): unknown => Reflect.get(Object.hasOwn(own, key) ? own : target, key),
    });
  };
  return () => lost;
}

function watchSqlite(runner: QueryRunner): RollbackWatch {
  const { databaseConnection: connection } = runner.connection.driver as DataSource['driver'] & {
    databaseConnection: { inTransaction: boolean };
  };
  const query = runner.query.bind(runner) as (text: string, ...rest: unknown[]) => Promise<never>;
  let lost: Error | undefined;
  runner.query = async (text: string, ...rest: unknown[]): Promise<never> => {
    // SQLite refuses a ROLLBACK with nothing to undo, and TypeORM would then believe for good that one is open.
    if (lost && isRollback(text)) return undefined as never;
    if (lost) throw lost;
    return query(text, ...rest).catch((error: unknown) => {
      if (!connection.inTransaction) lost ??= rolledBack(error);
      throw error;
    });
  };
  return () => lost;
}

function isRollback(text: string): boolean {
  return text.startsWith('ROLLBACK');
}

function rolledBack(cause: unknown): Error {
  return new Error(`The database rolled the handler's transaction back after this error: ${messageOf(cause)}`);
}
