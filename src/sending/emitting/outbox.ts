import type { EntityManager } from 'typeorm';
import { chunks, distinct } from '../../common/collections.js';
import { WebhookInputError } from '../../common/errors.js';
import { keyOf, keyOfCommon } from '../../common/keys.js';
import { tenantKey } from '../../common/tenant.js';
import { dropUnusedParts, insertWithParts, type Fit, type OwnedBody } from '../../database/body-parts.js';
import type { Database } from '../../database/database.js';
import { GroupCommit } from '../../database/group-commit.js';
import { WAITING } from '../../database/ordering.js';
import type { Session } from '../../database/session.js';
import { raw, sql } from '../../database/sql.js';
import { findSubscribers } from '../endpoints/subscriptions.js';
import { AfterCommit } from './after-commit.js';
import type { EmitResult } from './emit-types.js';
import type { Message, Recipient } from './message.js';

const STATEMENT_ROWS = 20_000;
const STATEMENT_BYTES = 8 * 1024 * 1024;
/** SQLite's driver blocks the process while it writes, and that must end well within a lease. */
const MOST_DELIVERIES = { server: 500_000, sqlite: 100_000 };

interface Planned {
  readonly message: Message;
  readonly recipients: readonly Recipient[];
}

interface NewDelivery {
  readonly message: Message;
  readonly recipient: Recipient;
  readonly typeKey: string;
  readonly tenantKey: string;
}

interface Written {
  readonly results: EmitResult[];
  readonly lanes: Set<string>;
}

export interface OutboxHooks {
  /** A message was written, and may be read again soon. */
  remember(message: Message, deliveries: number): void;
  /** These lanes have new, committed deliveries. */
  wake(lanes: string[]): void;
}

/** Stores messages together with their deliveries. */
export class Outbox {
  private readonly commits: GroupCommit<readonly Message[], EmitResult[]>;
  private readonly afterCommit: AfterCommit;

  constructor(
    private readonly db: Database,
    private readonly retentionMs: number,
    private readonly hooks: OutboxHooks,
  ) {
    this.afterCommit = new AfterCommit(db.app, hooks.wake);
    this.commits = new GroupCommit({
      write: (groups) => this.writeGroups(groups),
      weigh: (messages) => messages.reduce((bytes, { body }) => bytes + body.length, 0),
      deadlineMs: 30_000,
    });
  }

  /** All of the messages or none: in the manager's transaction if it has one, or else committed when this resolves. */
  async add(messages: readonly Message[], manager?: EntityManager | null): Promise<EmitResult[]> {
    const session = manager == null ? undefined : this.db.joining(manager);
    if (!session) return this.commits.add(messages);
    const { results, lanes } = await this.write(session, messages).catch(async (error: unknown) => {
      await Promise.allSettled([takeBack(session, messages)]);
      throw error;
    });
    this.afterCommit.add(session.runner, lanes);
    return results;
  }

  private async writeGroups(groups: readonly (readonly Message[])[]): Promise<EmitResult[][]> {
    const { results, lanes } = await this.db.session((session) => this.write(session, groups.flat()));
    this.hooks.wake([...lanes]);
    let end = 0;
    return groups.map(({ length }) => results.slice(end, (end += length)));
  }

  private async write(session: Session, messages: readonly Message[]): Promise<Written> {
    const subscribersOf = await findSubscribers(
      session,
      messages.filter((message) => !message.recipient),
    );
    const plans = plan(
      messages,
      subscribersOf,
      MOST_DELIVERIES[session.dialect.name === 'sqlite' ? 'sqlite' : 'server'],
    );
    const statements = splitForStatements(plans);
    const stored = new Set<string>();
    const insertAll = async (): Promise<void> => {
      for (const statement of statements) {
        const bodies = (): OwnedBody[] => statement.map(({ message }) => ({ id: message.id, bytes: message.body }));
        const rows = await insertWithParts(session, bodies, (fit) => this.insert(session, statement, fit));
        for (const { id } of rows) stored.add(id);
      }
    };
    await (statements.length > 1 ? session.atomically(insertAll) : insertAll());

    const earlier = await findEarlier(
      session,
      distinct(messages.map(({ id, idempotencyKey }) => (stored.has(id) ? null : idempotencyKey))),
    );
    const lanes = new Set<string>();
    const results = plans.map(({ message, recipients }) => {
      if (!stored.has(message.id)) return earlier.get(message.idempotencyKey) ?? { id: message.id, deliveries: 0 };
      if (recipients.length > 0) this.hooks.remember(message, recipients.length);
      for (const recipient of recipients) lanes.add(recipient.endpoint_id);
      return { id: message.id, deliveries: recipients.length };
    });
    return { results, lanes };
  }

  private insert(session: Session, plans: readonly Planned[], fit: Fit): Promise<{ id: string }[]> {
    const { dialect, tables } = this.db;
    const deliveries = plans.flatMap(({ message, recipients }) => {
      const [typeKey, ofTenant] = [keyOfCommon(message.type), tenantKey(message.tenant)];
      return recipients.map((recipient): NewDelivery => ({ message, recipient, typeKey, tenantKey: ofTenant }));
    });
    return dialect.insertLinked<Planned, NewDelivery, { id: string }>(session, {
      parents: {
        table: tables.messages,
        items: plans,
        columns: {
          id: ['text', ({ message }) => message.id],
          idempotency_key: ['text', ({ message }) => message.idempotencyKey],
          delivery_count: ['integer', ({ recipients }) => recipients.length],
          // A message goes when its last delivery does. One that has none is kept only for its key.
          expires_at: ['time', ({ recipients }) => (recipients.length === 0 ? this.retentionMs : null)],
          body: ['bytes', ({ message, recipients }) => (recipients.length === 0 ? null : fit(message.body))],
          trace: ['text', ({ message }) => message.trace],
          sealed: ['text', ({ message }) => message.sealed ?? null],
        },
      },
      children: {
        table: tables.deliveries,
        items: deliveries,
        columns: {
          message_id: ['text', ({ message }) => message.id],
          lane: ['text', ({ recipient }) => recipient.endpoint_id],
          status: ['text', ({ recipient }) => (recipient.disabled ? 'held' : 'pending')],
          type: ['text', ({ message }) => message.type],
          type_key: ['text', (row) => row.typeKey],
          tenant: ['text', ({ message }) => message.tenant ?? null],
          tenant_key: ['text', (row) => row.tenantKey],
          order_key: [
            'text',
            ({ message, recipient }) =>
              message.orderingKey === undefined ? null : keyOf('delivery', recipient.endpoint_id, message.orderingKey),
          ],
          turn: ['integer', ({ message }) => (message.orderingKey === undefined ? null : WAITING)],
          byte_count: ['integer', ({ message }) => message.body.length],
          created_at: ['time', () => 0],
          due_at: ['time', () => 0],
        },
      },
      unique: 'idempotency_key',
      link: ['id', 'message_id'],
      returning: raw('t.id'),
    });
  }
}

/**
 * On MySQL and SQLite a failed statement leaves the caller's transaction open with the earlier ones in it. A savepoint
 * would also undo what the caller runs beside the emit.
 */
async function takeBack(session: Session, messages: readonly Message[]): Promise<void> {
  const { dialect } = session;
  if (dialect.name === 'postgres') return;
  for (const batch of chunks(messages, 1_000)) {
    const ids = batch.map(({ id }) => id);
    await session.run(sql`DELETE FROM ${dialect.tables.deliveries} WHERE ${dialect.isIn('message_id', ids)}`);
    await session.run(sql`DELETE FROM ${dialect.tables.messages} WHERE ${dialect.isIn('id', ids)}`);
    await dropUnusedParts(session, ids);
  }
}

/** Calls that only pass the limit together are written apart, because a refused batch is halved. */
function plan(
  messages: readonly Message[],
  subscribersOf: (message: Message) => readonly Recipient[],
  most: number,
): Planned[] {
  let deliveries = 0;
  return messages.map((message) => {
    const recipients = message.recipient ? [message.recipient] : subscribersOf(message);
    deliveries += recipients.length;
    if (deliveries > most && messages.length > 1) {
      throw new WebhookInputError(
        `The events and their endpoints make more than the limit of ${most} deliveries for one emitMany. Split them into several calls.`,
      );
    }
    return { message, recipients };
  });
}

function splitForStatements(plans: readonly Planned[]): Planned[][] {
  const statements: Planned[][] = [];
  let [rows, bytes] = [Infinity, Infinity];
  for (const plan of plans) {
    if (plan.recipients.length === 0 && plan.message.idempotencyKey === null) continue;
    if (rows >= STATEMENT_ROWS || bytes >= STATEMENT_BYTES) {
      statements.push([]);
      [rows, bytes] = [0, 0];
    }
    statements.at(-1)!.push(plan);
    rows += 1 + plan.recipients.length;
    bytes += plan.message.body.length;
  }
  return statements;
}

/** The results of the emits that took these idempotency keys first. */
async function findEarlier(session: Session, keys: readonly string[]): Promise<Map<string | null, EmitResult>> {
  const { dialect } = session;
  const found = new Map<string | null, EmitResult>();
  // A caller's snapshot may be older than the row. A locking read sees it anyway.
  for (const lock of [raw(''), dialect.forUpdate()]) {
    for (const batch of chunks(
      keys.filter((key) => !found.has(key)),
      1_000,
    )) {
      const rows = await session.rows<{ id: string; idempotency_key: string; delivery_count: number }>(
        sql`SELECT id, idempotency_key, delivery_count FROM ${dialect.tables.messages} WHERE ${dialect.isIn('idempotency_key', batch)} ${lock}`,
      );
      for (const row of rows) found.set(row.idempotency_key, { id: row.id, deliveries: row.delivery_count });
    }
  }
  return found;
}
