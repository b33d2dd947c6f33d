import type { ColumnType } from './dialect.js';

/** A nullable column with no default, which every supported database adds without rewriting the table. */
export interface NewColumn {
  readonly table: string;
  readonly name: string;
  readonly type: ColumnType;
}

/** How long an ALTER TABLE may hold up traffic, how long it then stays away, and when it gives up. */
export const ALTER_WAITS = { lockMs: 100, restMs: 500, totalMs: 600_000 } as const;

export const TABLE_IN_USE =
  'a transaction has kept a webhook table from being altered for ten minutes. End it, or let the backup finish, and try again.';
