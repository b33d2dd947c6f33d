import { WebhookConfigError } from '../common/errors.js';
import { LONG_SESSION_MS, type Database } from '../database/database.js';
import { sql, type Sql } from '../database/sql.js';
import type { WebhookLog } from '../monitoring/webhook-log.js';
import { ONE_OFF_PREFIX } from './lanes/lane-store.js';
import { KEY_ID_LENGTH, type SecretBox } from './secret-box.js';

const CALLBACK_SAMPLE = 1_000;

/**
 * Refuses keys that open none of the stored secrets. Keys that open only some are logged instead: a few stray rows
 * must not keep the whole app down, and their deliveries wait.
 */
export async function checkStoredKeys(db: Database, box: SecretBox, log: WebhookLog): Promise<void> {
  const { dialect, tables } = db;
  const countByKey = (rows: Sql): Promise<{ key_id: string; total: number }[]> =>
    db.retrying(
      (session) =>
        session.rows(sql`
          SELECT key_id, COUNT(*) AS total
          FROM (SELECT SUBSTR(sealed, 1, ${KEY_ID_LENGTH}) AS key_id FROM ${rows} WHERE sealed <> '') used GROUP BY key_id`),
      LONG_SESSION_MS,
    );
  // The lanes of callbacks sort after those of endpoints.
  const openCallbacks = sql`(
    SELECT (SELECT sealed FROM ${tables.messages} m WHERE m.id = d.message_id) AS sealed FROM ${tables.deliveries} d
    WHERE lane > ${ONE_OFF_PREFIX} AND due_at IS NOT NULL ORDER BY lane, due_at ${dialect.limit(CALLBACK_SAMPLE)}) callbacks`;

  const used = [...(await countByKey(tables.endpoints)), ...(await countByKey(openCallbacks))];
  const missing = used.filter((row) => !box.hasKey(row.key_id));
  if (missing.length === 0) return;
  const count = missing.reduce((sum, { total }) => sum + total, 0);
  const advice = `Add the earlier key to the list, as in [newKey, oldKey], until \`hookline reencrypt\` has run. Secrets that need it: ${count}.`;
  if (missing.length === used.length)
    throw new WebhookConfigError(
      `outbound.encryptionKey is not the key that the stored secrets are encrypted with. ${advice}`,
    );
  log.trouble('Some webhook secrets are encrypted with a key that is not in outbound.encryptionKey', advice);
}
