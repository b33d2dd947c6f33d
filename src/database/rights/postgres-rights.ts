import type { Session } from '../session.js';
import { join, raw, sql, type Sql } from '../sql.js';
import { TABLE_NAMES } from '../tables.js';
import { ROW_RIGHTS, type Rights } from './rights.js';

interface Place {
  /** These three are quoted for SQL. */
  role: string;
  database: string;
  schema: string | null;
}

const SEARCH_PATH = raw(`
  SELECT replace(btrim(entry, ' "'), '$user', current_user) FROM unnest(string_to_array(current_setting('search_path'), ',')) entry`);

/** The schema of the tables. `current_schema()` passes over a schema that the role may not use, even if the tables are in it. */
function home({ dialect: { schema } }: Session): Sql {
  if (schema !== undefined) return sql`(SELECT oid FROM pg_namespace WHERE nspname = ${schema})`;
  return sql`(
    SELECT n.oid FROM pg_namespace n
    WHERE nspname = current_schema() OR (nspname IN (${SEARCH_PATH}) AND NOT has_schema_privilege(n.oid, 'USAGE'))
    ORDER BY EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'hookline_meta') DESC,
      has_schema_privilege(n.oid, 'USAGE') DESC
    LIMIT 1)`;
}

async function placeOf(session: Session): Promise<Place> {
  const [place] = await session.rows<Place>(sql`
    SELECT quote_ident(current_user) AS role, quote_ident(current_database()) AS database,
      (SELECT quote_ident(nspname) FROM pg_namespace WHERE oid = ${home(session)}) AS schema`);
  return place!;
}

function tablesWhere(session: Session, condition: Sql): Promise<{ name: string }[]> {
  return session.rows(sql`
    SELECT relname AS name FROM pg_class
    WHERE relnamespace = ${home(session)} AND relname IN (${join(TABLE_NAMES)}) AND ${condition} ORDER BY relname`);
}

export const POSTGRES_RIGHTS: Rights = {
  hasTables: async (session) => (await tablesWhere(session, raw("relname = 'hookline_meta'"))).length > 0,

  async missing(session) {
    const hasAll = ROW_RIGHTS.map((right) => `has_table_privilege(oid, '${right}')`).join(' AND ');
    const tables = await tablesWhere(session, raw(`NOT (${hasAll})`));
    const [lacks] = await session.rows<{ usage: boolean; execute: boolean }>(sql`
      SELECT NOT has_schema_privilege(n.oid, 'USAGE') AS usage, EXISTS (
        SELECT FROM pg_proc p WHERE pronamespace = n.oid AND proname = 'hookline_close_event' AND NOT has_function_privilege(p.oid, 'EXECUTE')
      ) AS execute FROM pg_namespace n WHERE n.oid = ${home(session)}`);
    if (tables.length === 0 && !lacks?.usage && !lacks?.execute) return [];
    const { role, schema } = await placeOf(session);
    return [
      lacks?.usage && `USAGE ON SCHEMA ${schema}`,
      tables.length > 0 && `${ROW_RIGHTS.join(', ')} ON ${tables.map(({ name }) => `${schema}.${name}`).join(', ')}`,
      lacks?.execute && `EXECUTE ON PROCEDURE ${schema}.hookline_close_event`,
    ].flatMap((right) => (right ? [`GRANT ${right} TO ${role}`] : []));
  },

  async toMigrate(session) {
    const { role, database, schema } = await placeOf(session);
    if (schema === null) return [`GRANT CREATE ON DATABASE ${database} TO ${role}`];
    const others = await tablesWhere(session, raw("NOT pg_has_role(relowner, 'USAGE')"));
    // No right lets a role alter a table: only owning it does.
    return [
      `GRANT USAGE, CREATE ON SCHEMA ${schema} TO ${role}`,
      ...others.map(({ name }) => `ALTER TABLE ${schema}.${name} OWNER TO ${role}`),
    ];
  },

  // Without USAGE of a schema on the search path, the server finds no schema to create in, and no table.
  isDenial: ({ code }) => code === '42501' || code === '3F000' || code === '42P01',
};
