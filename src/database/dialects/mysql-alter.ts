import { performance, sleep } from '../../common/timers.js';
import { settlesWithin } from '../../common/waiting.js';
import type { Session } from '../session.js';
import { raw } from '../sql.js';
import { WebhookStorageError } from '../storage-error.js';
import { ALTER_WAITS, TABLE_IN_USE } from './alteration.js';

/** DDL is not transactional here, so a migration that was cut off meets what it has already done. */
const ALREADY_DONE = ['ER_DUP_FIELDNAME', 'ER_CANT_DROP_FIELD_OR_KEY'];
const GAVE_WAY = ['ER_LOCK_WAIT_TIMEOUT', 'ER_QUERY_INTERRUPTED', 'ER_LOCK_DEADLOCK'];

/** Runs an ALTER TABLE once no long transaction holds its table. Every other statement queues behind one that waits. */
export async function alterBetweenTransactions(session: Session, statement: string): Promise<void> {
  const deadline = performance.now() + ALTER_WAITS.totalMs;
  const [{ id }] = (await session.rows(raw('SELECT CONNECTION_ID() AS id'))) as [{ id: string }];
  for (;;) {
    const altering = session.run(raw(statement));
    await interruptIfWaiting(session, Number(id), altering);
    try {
      await altering;
      return;
    } catch (error) {
      const { code = '' } = error as WebhookStorageError;
      if (ALREADY_DONE.includes(code)) return;
      if (!GAVE_WAY.includes(code)) throw error;
    }
    if (performance.now() > deadline) throw new WebhookStorageError('contention', TABLE_IN_USE);
    await sleep(ALTER_WAITS.restMs);
  }
}

/** The shortest `lock_wait_timeout` is a second. That is what remains if the pool has no second connection. */
async function interruptIfWaiting({ runner }: Session, id: number, altering: Promise<unknown>): Promise<void> {
  if (await settlesWithin(altering, ALTER_WAITS.lockMs)) return;
  const watcher = runner.connection.createQueryRunner('master');
  const connected = watcher.connect();
  try {
    await Promise.race([connected, altering]);
    while (!(await settlesWithin(altering, ALTER_WAITS.lockMs / 5))) {
      const waiting = (await watcher.query(
        `SELECT 1 FROM information_schema.PROCESSLIST WHERE ID = ${id} AND STATE LIKE 'Waiting for%lock'`,
      )) as unknown[];
      if (waiting.length > 0) await watcher.query(`KILL QUERY ${id}`);
    }
  } catch {
    // The caller sees how the statement itself ends.
  } finally {
    void Promise.allSettled([connected.then(() => watcher.release())]);
  }
}
