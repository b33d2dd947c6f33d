import type { NewColumn } from '../dialects/alteration.js';
import type { Dialect, TableDefinition } from '../dialects/dialect.js';

// An instance that knows only format 1 must keep working on these tables, and no large table may be rewritten.

export const NEW_COLUMNS: readonly NewColumn[] = [
  // The request's query as JSON. NULL in a row that format 1 wrote.
  { table: 'hookline_requests', name: 'query', type: 'text' },
  { table: 'hookline_endpoints', name: 'disabled_by', type: 'key' },
];

const BODY_PARTS: TableDefinition = {
  name: 'hookline_body_parts',
  columns: {
    owner_id: ['key', 'NOT NULL'],
    member_key: ['key', 'NOT NULL'],
    byte_offset: ['integer', 'NOT NULL'],
    body: ['bytes', 'NOT NULL'],
  },
  primaryKey: 'owner_id, member_key, byte_offset',
};

export function newTables({ name }: Dialect): TableDefinition[] {
  return name === 'mysql' ? [BODY_PARTS] : [];
}
