import type { QueryRunner } from 'typeorm';
import type { Answer, Dialect } from './dialects/dialect.js';
import { raw, type Sql } from './sql.js';
import { WebhookStorageError } from './storage-error.js';

/** Drivers give big integers as text and MySQL gives keys as bytes, so columns are told apart by name. */
const INTEGER_COLUMN = /^(seq|total)$|_(at|ms|count)$/;
const BYTES_COLUMN = /^(body|payload)$/;

/** One connection: the module's own, or a caller's inside its transaction. */
export class Session {
  constructor(
    readonly dialect: Dialect,
    readonly runner: QueryRunner,
    private inTransaction: boolean,
  ) {}

  async rows<Row>(statement: Sql): Promise<Row[]> {
    const rows = ((await this.execute(statement)).records ?? []) as Record<string, unknown>[];
    for (const [name, sample] of Object.entries(rows[0] ?? {})) {
      if (INTEGER_COLUMN.test(name)) {
        for (const row of rows) if (row[name] !== null) row[name] = Number(row[name]);
      } else if (!BYTES_COLUMN.test(name) && typeof sample === 'object') {
        for (const row of rows) if (Buffer.isBuffer(row[name])) row[name] = row[name].toString();
      }
    }
    return rows as Row[];
  }

  /** Gives the number of rows affected. */
  async run(statement: Sql): Promise<number> {
    return (await this.execute(statement)).affected ?? 0;
  }

  /** Runs `work` in a transaction: the open one, if there is one. */
  async atomically<T>(work: () => Promise<T>): Promise<T> {
    if (this.inTransaction) return work();
    this.inTransaction = true;
    try {
      await this.execute(raw(this.dialect.begin));
      const result = await work();
      await this.execute(raw('COMMIT'));
      return result;
    } catch (error) {
      await this.execute(raw('ROLLBACK')).catch(() => this.dialect.discard(this.runner));
      throw error;
    } finally {
      this.inTransaction = false;
    }
  }

  private async execute(statement: Sql): Promise<Answer> {
    const parameters: (string | Buffer)[] = [];
    const text = statement.render(this.dialect.placeholder, parameters);
    try {
      return await this.dialect.query(this.runner, text, parameters, this.inTransaction);
    } catch (error) {
      const cause = Object(error) as { code?: string };
      throw new WebhookStorageError(this.dialect.classify(cause), error, cause.code);
    }
  }
}
