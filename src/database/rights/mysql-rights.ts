import { FIRST_FORMAT } from '../migrations/first-format.js';
import { newTables } from '../migrations/second-format.js';
import type { Session } from '../session.js';
import { raw, sql, type Sql } from '../sql.js';
import type { WebhookStorageError } from '../storage-error.js';
import { ROW_RIGHTS, type Rights } from './rights.js';

const isDenial = ({ code }: { code?: unknown }): boolean =>
  /^ER_(TABLE|DB|COLUMN)ACCESS_DENIED_ERROR$/.test(String(code));

/** The catalogue does not show rights that come through a role, so a statement that touches no row is tried. */
async function attempt(session: Session, statement: Sql): Promise<'done' | 'denied' | 'absent'> {
  try {
    await session.run(statement);
    return 'done';
  } catch (error) {
    const { code } = error as WebhookStorageError;
    if (isDenial({ code })) return 'denied';
    if (code === 'ER_NO_SUCH_TABLE' || code === 'ER_BAD_DB_ERROR') return 'absent';
    throw error;
  }
}

async function grant(session: Session, rights: readonly string[]): Promise<string[]> {
  const [{ account, name }] = (await session.rows(
    sql`SELECT CURRENT_USER() AS account, COALESCE(${session.dialect.schema ?? null}, DATABASE()) AS name`,
  )) as [{ account: string; name: string }];
  return [`GRANT ${rights.join(', ')} ON \`${name}\`.* TO '${account.replace(/@(?=[^@]*$)/, "'@'")}'`];
}

export const MYSQL_RIGHTS: Rights = {
  // The server does not say whether a table that the role may not read exists.
  hasTables: async (session) =>
    (await attempt(session, sql`SELECT 1 FROM ${session.dialect.tables.meta} WHERE 1 = 0`)) !== 'absent',

  async missing(session) {
    for (const { name, columns } of [...FIRST_FORMAT, ...newTables(session.dialect)]) {
      const [table, column] = [session.dialect.qualify(name), Object.keys(columns)[0]!];
      // REPLACE needs both INSERT and DELETE.
      for (const statement of [
        `REPLACE INTO ${table} SELECT * FROM ${table} WHERE 1 = 0`,
        `UPDATE ${table} SET ${column} = ${column} WHERE 1 = 0`,
      ]) {
        if ((await attempt(session, raw(statement))) === 'denied') return grant(session, ROW_RIGHTS);
      }
    }
    return [];
  },

  toMigrate: (session) => grant(session, ['CREATE', 'ALTER', 'INDEX', ...ROW_RIGHTS]),
  isDenial,
};
