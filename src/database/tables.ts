import type { Sql } from './sql.js';

const TABLES = [
  'meta',
  'sources',
  'requests',
  'events',
  'order_keys',
  'endpoints',
  'subscriptions',
  'lanes',
  'messages',
  'deliveries',
  'activity',
] as const;

export type TableName = (typeof TABLES)[number];
export type Tables = Readonly<Record<TableName, Sql>>;

export const TABLE_PREFIX = 'hookline_';
export const TABLE_NAMES = TABLES.map((name) => TABLE_PREFIX + name);

export function tablesNamed(qualify: (name: string) => Sql): Tables {
  return Object.fromEntries(TABLES.map((name) => [name, qualify(TABLE_PREFIX + name)])) as Tables;
}
