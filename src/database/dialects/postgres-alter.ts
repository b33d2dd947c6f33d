import { ALTER_WAITS, TABLE_IN_USE } from './alteration.js';

/**
 * One statement that alters the tables once no long transaction holds any of them. Every other statement queues behind
 * an ALTER TABLE that waits, so this one waits briefly, lets go of what it has, and tries again.
 *
 * The first lock holds up no reader or writer. It sends autovacuum away, which gives way only to a long wait.
 */
export function alterBetweenTransactions(alterations: readonly { table: string; change: string }[]): string {
  const { lockMs, restMs, totalMs } = ALTER_WAITS;
  return `DO $$
DECLARE
  usual_timeout text := current_setting('lock_timeout');
  deadline timestamptz := clock_timestamp() + interval '${totalMs} ms';
BEGIN
  LOCK TABLE ${alterations.map(({ table }) => table).join(', ')} IN SHARE UPDATE EXCLUSIVE MODE;
  LOOP
    BEGIN
      SET LOCAL lock_timeout = '${lockMs}ms';
      ${alterations.map(({ table, change }) => `ALTER TABLE ${table} ${change};`).join('\n      ')}
      EXIT;
    EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
      IF clock_timestamp() > deadline THEN RAISE '${TABLE_IN_USE}' USING ERRCODE = 'lock_not_available'; END IF;
      PERFORM pg_sleep(${restMs / 1000});
    END;
  END LOOP;
  PERFORM set_config('lock_timeout', usual_timeout, true);
END $$`;
}
