import { fromJsonLines, toJsonLine } from '../common/json-lines.js';
import type { Assignments } from './dialects/dialect.js';
import type { Session } from './session.js';
import { raw, sql, type Sql } from './sql.js';

interface Row {
  seq: number;
  history: string | null;
}

/** In a transaction: marks events or deliveries as purged, and scrubs each of their attempts. Gives their number. */
export async function erase<Attempt>(
  session: Session,
  table: Sql,
  which: Sql,
  scrub: (attempt: Attempt) => Attempt,
  also: Assignments = {},
): Promise<number> {
  const { dialect } = session;
  const rows = await session.rows<Row>(
    sql`SELECT seq, history FROM ${table} WHERE ${which} AND purged = 0 ${dialect.forUpdate()}`,
  );
  if (rows.length === 0) return 0;
  await dialect.updateEach<Row>(session, {
    table,
    key: 'seq',
    items: rows,
    columns: {
      seq: ['integer', (row) => row.seq],
      history: ['text', (row) => fromJsonLines<Attempt>(row.history).map(scrub).map(toJsonLine).join('')],
    },
    where: raw('1 = 1'),
    set: { purged: raw('1'), history: raw('v.history'), ...also },
  });
  return rows.length;
}
