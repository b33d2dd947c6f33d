import type { Session } from '../session.js';
import { raw } from '../sql.js';

/** What an app's transaction must do to update a row that others may change after its snapshot. */
export interface SnapshotRule {
  /** Lock the row before anything else. */
  readonly lockFirst?: boolean;
  /** Put this before the UPDATE. */
  readonly prefix?: string;
}

/** Asks with SHOW, which takes no snapshot itself. */
export async function readSnapshotRule(session: Session): Promise<SnapshotRule> {
  if (session.dialect.name === 'sqlite') return {};
  if (session.dialect.name === 'postgres') {
    const [row] = await session.rows<{ transaction_isolation: string }>(raw('SHOW transaction_isolation'));
    return { lockFirst: !row!.transaction_isolation.startsWith('read ') };
  }
  // MariaDB has this on by default from 11.6.
  const [row] = await session.rows<{ Value: string }>(raw("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"));
  return row?.Value === 'ON' ? { prefix: 'SET STATEMENT innodb_snapshot_isolation = OFF FOR ' } : {};
}
