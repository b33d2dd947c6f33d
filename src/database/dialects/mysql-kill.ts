import type { Session } from '../session.js';
import { sql } from '../sql.js';

/** The part of a mysql2 connection that is used here. */
export interface MysqlConnection {
  readonly threadId: number;
  /** The statement that is waiting for its answer. */
  readonly _command?: { sql?: string } | null;
  destroy(): void;
}

/** The start of the connection's unanswered statement, as far as the server's process list is sure to show it alike. */
export function runningStatement({ _command: command }: MysqlConnection): string | undefined {
  return /^[ -:<-~\n\t]{1,100}/.exec(command?.sql?.trim() ?? '')?.[0].trim();
}

/**
 * Ends a connection on the server, which keeps a closed one's locks until its statement ends. After a failover or
 * behind a proxy the id may be someone else's, so the statement must match too.
 */
export async function killIfRunning(session: Session, threadId: number, statement: string): Promise<void> {
  const found = await session.rows(sql`
    SELECT 1 FROM information_schema.PROCESSLIST
    WHERE ID = ${threadId} AND ID <> CONNECTION_ID() AND LOCATE(${statement}, INFO) > 0`);
  if (found.length > 0) await session.run(sql`KILL ${threadId}`);
}
