import { LONG_SESSION_MS, type Database } from '../database/database.js';
import { BULK_BATCH, type BulkOptions } from '../database/listing.js';
import { raw, sql } from '../database/sql.js';
import type { SecretBox } from './secret-box.js';

interface SealedRow {
  id: string;
  sealed: string;
}

/**
 * Seals every stored secret with the newest key, so that older keys can be dropped. Gives the number changed.
 * An empty value is a secret that was given up after its key was lost.
 */
export async function reencrypt(db: Database, box: SecretBox, { onProgress }: BulkOptions = {}): Promise<number> {
  const { dialect, tables } = db;
  let changed = 0;
  for (const table of [tables.endpoints, tables.messages]) {
    let rows: SealedRow[] = [];
    do {
      const after = rows.at(-1)?.id ?? '';
      rows = await db.session(
        (session) =>
          session.rows<SealedRow>(
            sql`SELECT id, sealed FROM ${table} WHERE id > ${after} AND sealed <> '' ORDER BY id ${dialect.limit(BULK_BATCH)}`,
          ),
        LONG_SESSION_MS,
      );
      const outdated = rows.filter((row) => !box.usesNewestKey(row.sealed));
      if (outdated.length === 0) continue;
      const updated = await db.retrying((session) =>
        dialect.updateEach<SealedRow>(session, {
          table,
          key: 'id',
          items: outdated,
          columns: {
            id: ['text', (row) => row.id],
            was: ['text', (row) => row.sealed],
            sealed: ['text', (row) => box.seal(box.open<object>(row.sealed, row.id), row.id)],
          },
          // A row that changed meanwhile was sealed again by that change.
          where: raw('t.sealed = v.was'),
          set: { sealed: raw('v.sealed') },
        }),
      );
      onProgress?.((changed += updated.length));
    } while (rows.length === BULK_BATCH);
  }
  return changed;
}
