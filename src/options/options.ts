import type { FactoryProvider, ModuleMetadata } from '@nestjs/common';
import type { EntityManager } from 'typeorm';
import type { Duration } from '../common/duration.js';
import type { WebhookHeaders } from '../schemes/contract.js';
import type { KeyMaterial, SchemeOptions } from '../schemes/index.js';
import type { OutboundOptions } from './outbound-options.js';
import type { VerifiedEvent, WebhookEvent } from './webhook-event.js';

/** What `resolve` may look at. None of it is verified yet. */
export interface ResolveRequest {
  readonly method: string;
  /** The path and query as received. */
  readonly url: string;
  readonly headers: WebhookHeaders;
  readonly params: Readonly<Record<string, string>>;
  readonly query: Readonly<Record<string, string>>;
  readonly rawBody: Buffer;
}

export type ResolvedKeys = KeyMaterial & { tenant?: string };

/** What a function of an event gives, at once or as a promise. */
type Found<Value> = Value | null | undefined | Promise<Value | null | undefined>;

/* eslint-disable @typescript-eslint/no-explicit-any -- these functions reach into payloads whose shape only the app knows */
export interface CommonSourceOptions {
  /** Looks up the keys, and the tenant, for each request. `null` gives 401, a throw 503. */
  resolve?(request: ResolveRequest): Found<ResolvedKeys>;
  /** The replay window, or `false`. The default depends on the scheme. */
  tolerance?: Duration | false;
  /** Scheme, host and any proxy prefix as the provider sees them. */
  publicUrl?: string;
  eventId?(event: VerifiedEvent<any>): Found<string | number>;
  eventType?(event: VerifiedEvent<any>): Found<string>;
  tenant?(event: VerifiedEvent<any>): Found<string | number>;
  /** `false` answers the request without storing the event. */
  accept?(event: VerifiedEvent<any>): boolean | Promise<boolean>;
  /** Events with one key run one at a time, in stored order. */
  orderingKey?(event: VerifiedEvent<any>): Found<string | number>;
  /** Makes `event.stale` true once a newer version of the same ordering key has been processed. */
  version?(event: VerifiedEvent<any>): Found<string | number | bigint | Date>;
  /** In bytes, after inflating. Default 5 MiB; GitHub and GitLab 25 MiB. */
  bodyLimit?: number;
  /** Waits between attempts. Default `STANDARD_RETRY_SCHEDULE`. */
  retrySchedule?: readonly Duration[];
  /** Default `'5m'`. */
  handlerTimeout?: Duration;
  /** Events that one instance handles at once. Default 100. */
  concurrency?: number;
  /** How long processed and ignored events, and so their dedupe keys, are kept. Default `'45d'`. */
  retention?: Duration;
}
/* eslint-enable @typescript-eslint/no-explicit-any */

export type SourceOptions = SchemeOptions & CommonSourceOptions;

/** For apps whose transactions travel in async context. */
export interface AmbientTransactions {
  /** Runs `work` in a new transaction on the module's data source. */
  run(work: () => Promise<unknown>): Promise<unknown>;
  /** The manager of the current transaction, if there is one. */
  current(): EntityManager | null | undefined;
}

export interface WebhooksOptions {
  sources?: Record<string, SourceOptions>;
  outbound?: OutboundOptions;
  /** The name of the TypeORM data source, when it is not the default one. */
  dataSource?: string;
  /** Where the tables go: a PostgreSQL schema or a MySQL database. */
  schema?: string;
  /** Whether the module creates and upgrades its tables at start-up. Default `true`. */
  migrate?: boolean;
  /** `false` makes an instance that only stores and emits. Default `true`. */
  worker?: boolean;
  /** How long running work may take to finish at shutdown. Default `'20s'`. */
  shutdownTimeout?: Duration;
  transactions?: AmbientTransactions;
  /** Wraps each handler run. */
  around?(event: WebhookEvent, next: () => Promise<unknown>): unknown;
  /** Applied to every generated route, for example `[Public()]`. */
  routeDecorators?: readonly MethodDecorator[];
}

export interface WebhooksAsyncOptions
  extends Pick<ModuleMetadata, 'imports'>, Pick<FactoryProvider<WebhooksOptions>, 'useFactory' | 'inject'> {
  /** Stands here because the data source is injected. */
  dataSource?: string;
}
