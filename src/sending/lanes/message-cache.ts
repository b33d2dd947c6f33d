import { chunks, distinct } from '../../common/collections.js';
import { mayHaveParts, readWhole } from '../../database/body-parts.js';
import type { Database } from '../../database/database.js';
import { raw, sql } from '../../database/sql.js';

const CACHE_BYTES = 32 * 1024 * 1024;
const ENTRY_BYTES = 512;

export interface StoredMessage {
  readonly id: string;
  readonly body: Buffer;
  readonly trace: string | null;
  readonly sealed?: string | null;
  readonly delivery_count: number;
}

/** A message's body, given what its own column holds. */
export async function wholeBody(db: Database, id: string, stored: Buffer | null): Promise<Buffer | null> {
  return mayHaveParts(db, stored)
    ? readWhole(db, raw('body'), sql`${db.tables.messages} WHERE id = ${id}`, { id })
    : stored;
}

/** Recent bodies, so that a fan-out or a fresh emit is not read back. A message never changes, so none goes stale. */
export class MessageCache {
  /** Two generations: dropping the older one at once is cheaper than keeping an order. */
  private young = new Map<string, StoredMessage>();
  private old = new Map<string, StoredMessage>();
  private youngBytes = 0;

  constructor(private readonly db: Database) {}

  add(message: StoredMessage): void {
    if (this.youngBytes > CACHE_BYTES / 2) [this.old, this.young, this.youngBytes] = [this.young, new Map(), 0];
    this.young.set(message.id, message);
    this.youngBytes += message.body.length + ENTRY_BYTES;
  }

  /** Call after an attempt. Only a fan-out is likely to be needed again soon. */
  noteSent({ id, body, delivery_count: deliveries }: StoredMessage): void {
    if (deliveries > 1) return;
    if (this.young.delete(id)) this.youngBytes -= body.length + ENTRY_BYTES;
    else this.old.delete(id);
  }

  /** A message that was purged meanwhile is left out. */
  async read(ids: readonly string[]): Promise<Map<string, StoredMessage>> {
    const { dialect, tables } = this.db;
    const found = new Map<string, StoredMessage>();
    const missing: string[] = [];
    for (const id of ids) {
      const cached = this.young.get(id) ?? this.old.get(id);
      if (cached) found.set(id, cached);
      else missing.push(id);
    }
    for (const batch of chunks(distinct(missing), 1_000)) {
      for (const row of await this.db.rows<StoredMessage>(
        sql`SELECT id, body, trace, sealed, delivery_count FROM ${tables.messages} WHERE ${dialect.isIn('id', batch)} AND body IS NOT NULL`,
      )) {
        const body = await wholeBody(this.db, row.id, row.body);
        if (!body) continue;
        const message = { ...row, body };
        this.add(message);
        found.set(message.id, message);
      }
    }
    return found;
  }
}
