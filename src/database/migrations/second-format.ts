import type { NewColumn } from '../dialects/alteration.js';
import type { TableDefinition } from '../dialects/dialect.js';

// An instance that knows only format 1 must keep working on these tables, and no large table may be rewritten.

export const NEW_COLUMNS: readonly NewColumn[] = [
  // The request's query as JSON. NULL in a row that format 1 wrote.
  { table: 'hookline_requests', name: 'query', type: 'text' },
  { table: 'hookline_endpoints', name: 'disabled_by', type: 'key' },
];

export const NEW_TABLES: readonly TableDefinition[] = [];
