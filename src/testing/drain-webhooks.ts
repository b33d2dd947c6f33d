import type { INestApplicationContext } from '@nestjs/common';
import { toMs, type Duration } from '../common/duration.js';
import { comesTrue } from '../common/waiting.js';
import type { Database } from '../database/database.js';
import { sql } from '../database/sql.js';
import type { Runtime } from '../runtime.js';
import { SHORT_PAUSE_MS } from '../sending/lanes/lane-store.js';
import { RUNTIME } from '../webhooks.module.js';

export interface DrainOptions {
  /** Runs scheduled retries at once, until everything has succeeded or failed for good. */
  includeScheduled?: boolean;
  /** Default `'30s'`. */
  timeout?: Duration;
}

/** Resolves when no event or delivery is due or running. Paused sources and held deliveries are not waited for. */
export async function drainWebhooks(
  app: Pick<INestApplicationContext, 'get'>,
  { includeScheduled = false, timeout = '30s' }: DrainOptions = {},
): Promise<void> {
  const runtime = app.get<Runtime>(RUNTIME, { strict: false });
  const { db, settings, runner, worker, sender } = runtime;
  if (!runtime.started)
    throw new Error('The app has not started, so no worker runs. Await app.init() or app.listen() first.');
  if (settings.worker) await runtime.revival.run();
  const sources = [...settings.sources.keys()];
  let open = { events: 0, deliveries: 0 };

  const drained = async (): Promise<boolean> => {
    if (includeScheduled) await bringForward(db);
    open = await countOpen(db, sources, includeScheduled);
    if (!sender) open.deliveries = 0;
    if (open.events > 0) worker.wake();
    if (open.deliveries > 0) sender?.sweepNow();
    return open.events + open.deliveries === 0 && runner.idle && (sender?.idle ?? true);
  };
  if (await comesTrue(drained, toMs(timeout), 10)) return;
  const hint = settings.worker
    ? 'Does every handler end, and every endpoint answer? A request that cannot be built waits too, and the log says why.'
    : 'This app has worker: false, so another one must run them.';
  throw new Error(
    `After ${timeout}, ${open.events} events and ${open.deliveries} deliveries are still due or running. ${hint}`,
  );
}

async function bringForward(db: Database): Promise<void> {
  const { tables, dialect } = db;
  await db.run(
    sql`UPDATE ${tables.events} SET due_at = ${dialect.now} WHERE due_at > ${dialect.now} AND lease IS NULL`,
  );
  await db.run(sql`UPDATE ${tables.deliveries} SET due_at = ${dialect.now} WHERE due_at > ${dialect.now}`);
  await db.run(
    sql`UPDATE ${tables.lanes} SET resume_at = 0, reset_count = reset_count + 1 WHERE resume_at > ${dialect.now} AND failure_count > 0`,
  );
}

/** One statement, so that an event whose handler has just emitted cannot slip between two counts. */
async function countOpen(
  db: Database,
  sources: string[],
  includeScheduled: boolean,
): Promise<{ events: number; deliveries: number }> {
  const { tables, dialect } = db;
  const due = includeScheduled ? sql`due_at IS NOT NULL` : sql`due_at <= ${dialect.now}`;
  const resting = includeScheduled
    ? sql`1 = 0`
    : sql`failure_count > 0 AND resume_at > ${dialect.fromNow(SHORT_PAUSE_MS)}`;
  const [row] = await db.rows<{ event_count: number; delivery_count: number }>(sql`
    SELECT
      (SELECT COUNT(*) FROM ${tables.events} WHERE ${dialect.isIn('source', sources)} AND due_at IS NOT NULL
        AND (lease IS NOT NULL OR (${due} AND source NOT IN (SELECT name FROM ${tables.sources} WHERE paused = 1)))) AS event_count,
      (SELECT COUNT(*) FROM ${tables.deliveries} WHERE ${due} AND lane NOT IN (SELECT id FROM ${tables.lanes} WHERE ${resting})) AS delivery_count`);
  return { events: row!.event_count, deliveries: row!.delivery_count };
}
