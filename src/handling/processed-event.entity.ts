import { EntitySchema, type EntitySchemaColumnOptions } from 'typeorm';
import type { Dialect } from '../database/dialects/dialect.js';
import type { WebhookHeaders } from '../schemes/contract.js';

export const EVENT_STATUSES = ['pending', 'processed', 'ignored', 'failed'] as const;
export type ProcessedEventStatus = (typeof EVENT_STATUSES)[number];

/** A received event. The module maps it on its own data source, so the app does not list it among its entities. */
export class ProcessedEvent {
  /** What the repository's methods take. */
  id!: string;
  source!: string;
  /** The provider's id. */
  eventId!: string;
  type!: string;
  tenant!: string | null;
  status!: ProcessedEventStatus;
  receivedAt!: Date;
  /** When it stopped being pending. */
  finishedAt!: Date | null;
  /** `null` while it is running, waits behind its ordering key, or is finished. */
  nextAttemptAt!: Date | null;
  attemptCount!: number;
  /** From the latest attempt, if that failed. */
  lastError!: string | null;
  discarded!: boolean;
  purged!: boolean;
}

export interface EventAttempt {
  number: number;
  startedAt: Date;
  durationMs: number;
  /** The first of `errors`, or `null` for a success. */
  error: string | null;
  errors: { handler: string; message: string }[];
}

export interface ProcessedEventDetail extends ProcessedEvent {
  /** `null` once purged. */
  payload: unknown;
  rawBody: Buffer;
  headers: WebhookHeaders;
  params: Readonly<Record<string, string>>;
  query: Readonly<Record<string, string | string[] | undefined>>;
  attempts: EventAttempt[];
}

/** The columns that the repository reads and does not hand out. */
export interface EventRecord extends Omit<ProcessedEvent, 'lastError'> {
  history: string | null;
  lease: string | null;
}

function column(name: string, read?: (value: never) => unknown): EntitySchemaColumnOptions {
  const transformer = read && {
    from: (value: never): unknown => (value === null ? null : read(value)),
    to: (value: unknown): unknown => value,
  };
  return { name, type: 'text', transformer };
}

const toDate = (ms: string | number): Date => new Date(Number(ms));

/** For reading only: migrations define the columns, and writes need SQL that the ORM cannot give. */
export function eventEntities({ name, schema }: Dialect): EntitySchema[] {
  return [
    new EntitySchema<EventRecord>({
      name: ProcessedEvent.name,
      target: ProcessedEvent,
      tableName: 'hookline_events',
      ...(name === 'mysql' ? { database: schema } : { schema }),
      columns: {
        id: { ...column('seq', String), primary: true },
        source: column('source', String),
        eventId: column('event_id'),
        type: column('type'),
        tenant: column('tenant'),
        status: column('status', String),
        receivedAt: column('created_at', toDate),
        finishedAt: column('finished_at', toDate),
        nextAttemptAt: column('due_at', toDate),
        attemptCount: column('attempt_count'),
        discarded: column('discarded', Boolean),
        purged: column('purged', Boolean),
        history: column('history'),
        lease: column('lease', String),
      },
    }),
  ];
}
