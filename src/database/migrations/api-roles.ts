import type { Dialect } from '../dialects/dialect.js';
import { TABLE_NAMES } from '../tables.js';

/**
 * Supabase gives its API's roles every right on each new table in `public`, so anyone with the project's public key
 * could read bodies and insert events. Where none of these roles has a right on the tables, nothing changes.
 *
 * The app keeps its own way in: the role that migrates and the tables' owner are left alone, and so is `service_role`
 * if someone logs in with its rights. `authenticator` is the API's own login.
 */
export function revokeApiRoles(dialect: Dialect): string[] {
  if (dialect.name !== 'postgres') return [];
  const literal = (name: string): string => `'${dialect.qualify(name).replaceAll("'", "''")}'`;
  return [
    `DO $$
DECLARE
  tables regclass[] := ARRAY[${TABLE_NAMES.map(literal).join(', ')}];
  events regclass := ${literal('hookline_events')};
  owner_id oid := (SELECT relowner FROM pg_class WHERE oid = events);
  api_roles text;
  each_name text;
BEGIN
  SELECT string_agg(quote_ident(rolname), ', ') INTO api_roles FROM pg_roles api
  WHERE rolname IN ('anon', 'authenticated', 'service_role') AND rolname NOT IN (current_user, session_user) AND oid <> owner_id
    AND EXISTS (SELECT FROM unnest(tables) t WHERE has_table_privilege(api.oid, t, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE'))
    AND NOT (rolname = 'service_role' AND EXISTS (
      SELECT FROM pg_roles app WHERE app.rolcanlogin AND app.rolname <> 'authenticator'
        AND pg_has_role(app.oid, api.oid, 'USAGE') AND NOT pg_has_role(app.oid, owner_id, 'USAGE')));
  IF api_roles IS NULL THEN RETURN; END IF;
  FOR each_name IN
    SELECT t::text FROM unnest(tables) t UNION ALL
    SELECT oid::regclass::text FROM pg_class WHERE relkind = 'S' AND oid IN (
      SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid = ANY (tables::oid[]))
  LOOP
    EXECUTE format('REVOKE ALL ON %s FROM PUBLIC, %s CASCADE', each_name, api_roles);
  END LOOP;
  EXECUTE format('REVOKE ALL ON PROCEDURE %s FROM PUBLIC, %s CASCADE', ${literal('hookline_close_event')}, api_roles);
  FOR each_name IN
    SELECT quote_ident(rolname) FROM pg_roles WHERE NOT rolsuper AND oid IN (
      SELECT grantee FROM pg_class, aclexplode(relacl) WHERE pg_class.oid = events AND privilege_type = 'UPDATE')
  LOOP
    EXECUTE format('GRANT EXECUTE ON PROCEDURE %s TO %s', ${literal('hookline_close_event')}, each_name);
  END LOOP;
END $$`,
  ];
}
