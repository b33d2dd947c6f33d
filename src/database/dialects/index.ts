import { WebhookConfigError } from '../../common/errors.js';
import type { Dialect } from './dialect.js';
import { MysqlDialect } from './mysql.js';
import { PostgresDialect } from './postgres.js';
import { SqliteDialect } from './sqlite.js';

export const SCHEMA_HINT = 'a name of at most 63 letters, digits, _ and -';

export function isSchemaName(value: unknown): boolean {
  return typeof value === 'string' && /^[\p{L}\d_-]{1,63}$/u.test(value);
}

/** The dialect for a TypeORM driver. On PostgreSQL the tables follow the data source's schema unless one is given. */
export function dialectFor(driver: { type: string; schema?: string }, schema?: string): Dialect {
  if (schema !== undefined && !isSchemaName(schema)) throw new WebhookConfigError(`schema must be ${SCHEMA_HINT}.`);
  switch (driver.type) {
    case 'postgres':
      return new PostgresDialect(schema ?? driver.schema);
    case 'mysql':
    case 'mariadb':
      return new MysqlDialect(schema);
    case 'better-sqlite3':
      return new SqliteDialect();
    default:
      throw new WebhookConfigError(
        `The TypeORM driver '${driver.type}' is not supported. Use a data source of type 'postgres', 'mysql', 'mariadb' or 'better-sqlite3'.`,
      );
  }
}
