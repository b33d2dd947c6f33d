import { toMs } from '../common/duration.js';
import { WebhookConfigError } from '../common/errors.js';
import { STANDARD_RETRY_SCHEDULE } from '../common/retry-schedule.js';
import { assertValid, isRecord } from '../common/validation.js';
import type { BoundScheme, Verifier } from '../schemes/contract.js';
import { bindScheme } from '../schemes/index.js';
import { ModuleRules, OutboundRules, SourceRules } from './option-rules.js';
import type { SourceOptions, WebhooksOptions } from './options.js';
import type { OutboundOptions } from './outbound-options.js';

const DEFAULT_RETENTION = '45d';
export const DEFAULT_PAYLOAD_LIMIT = 1024 * 1024;

/** A source's options, checked and with defaults applied. */
export interface Source {
  readonly name: string;
  readonly options: SourceOptions;
  readonly scheme: BoundScheme;
  /** Absent when `resolve` gives the keys. */
  readonly verifier: Verifier | undefined;
  readonly publicUrl: string;
  readonly toleranceMs: number | false;
  readonly bodyLimit: number;
  readonly retryScheduleMs: readonly number[];
  readonly handlerTimeoutMs: number;
  readonly concurrency: number;
  readonly retentionMs: number;
}

export interface OutboundSettings {
  readonly options: OutboundOptions;
  readonly retryScheduleMs: readonly number[];
  readonly timeoutMs: number;
  readonly disableAfterMs: number;
  readonly maxRetryAfterMs: number;
  readonly retentionMs: number;
  readonly payloadLimit: number;
}

/** The module's options, checked and with defaults applied. */
export class Settings {
  readonly sources: ReadonlyMap<string, Source>;
  readonly outbound: OutboundSettings | undefined;
  readonly worker: boolean;
  readonly shutdownTimeoutMs: number;

  constructor(readonly options: WebhooksOptions) {
    assertValid(ModuleRules, options, 'options', WebhookConfigError);
    this.sources = new Map(
      Object.entries(options.sources ?? {}).map(([name, source]) => [name, sourceFrom(name, source)]),
    );
    this.outbound = options.outbound && outboundFrom(options.outbound);
    this.worker = options.worker ?? true;
    this.shutdownTimeoutMs = toMs(options.shutdownTimeout ?? '20s');
  }

  /** The source that a class or route means: the named one, or the only one. */
  sourceFor(name: string | undefined, user: string): Source {
    const source =
      name === undefined && this.sources.size === 1 ? [...this.sources.values()][0] : this.sources.get(name ?? '');
    if (source) return source;
    const known =
      this.sources.size === 0 ? 'No source is configured' : `The sources are ${[...this.sources.keys()].join(', ')}`;
    throw new WebhookConfigError(
      name === undefined
        ? `${user} does not say which source it belongs to. ${known}: name one from the sources option with @WebhookSource().`
        : `${user} names the unknown source '${name}'. ${known}: correct the name, or add it to the sources option.`,
    );
  }
}

function sourceFrom(name: string, options: SourceOptions): Source {
  const label = `sources.${name}`;
  if (name === '' || Buffer.byteLength(name) > 100 || /\p{Cc}/u.test(name)) {
    throw new WebhookConfigError("A source's name must be 1 to 100 bytes of printable text.");
  }
  if (!isRecord(options))
    throw new WebhookConfigError(`${label} must be an object, such as { scheme: 'stripe', secret }.`);
  const scheme = bindScheme(options, label);
  const common = Object.entries(options).filter(([option]) => !scheme.optionNames.includes(option));
  assertValid(SourceRules, Object.fromEntries(common), label, WebhookConfigError);
  if (scheme.signsUrl && options.publicUrl === undefined) {
    throw new WebhookConfigError(
      `${label}.publicUrl is required, because ${scheme.name} signs the URL. Give the scheme and host that it calls, such as 'https://api.example.com'.`,
    );
  }
  if (options.version && !options.orderingKey) {
    throw new WebhookConfigError(`${label}.version needs orderingKey, which says whose versions to compare.`);
  }

  const retentionMs = toMs(options.retention ?? DEFAULT_RETENTION);
  const defaultTolerance = scheme.tolerance === 'retention' ? retentionMs : scheme.tolerance;
  return {
    name,
    options,
    scheme,
    verifier: options.resolve ? undefined : scheme.verifier(options),
    publicUrl: options.publicUrl?.replace(/\/$/, '') ?? '',
    toleranceMs:
      options.tolerance === undefined ? defaultTolerance : options.tolerance !== false && toMs(options.tolerance),
    bodyLimit: options.bodyLimit ?? scheme.bodyLimit,
    retryScheduleMs: (options.retrySchedule ?? STANDARD_RETRY_SCHEDULE).map(toMs),
    handlerTimeoutMs: toMs(options.handlerTimeout ?? '5m'),
    concurrency: options.concurrency ?? 100,
    retentionMs,
  };
}

function outboundFrom(options: OutboundOptions): OutboundSettings {
  assertValid(OutboundRules, options, 'outbound', WebhookConfigError);
  return {
    options,
    retryScheduleMs: (options.retrySchedule ?? ['30s', '5m', '30m', '2h']).map(toMs),
    timeoutMs: toMs(options.timeout ?? '10s'),
    disableAfterMs: toMs(options.disableAfter ?? '5d'),
    maxRetryAfterMs: toMs(options.maxRetryAfter ?? '1h'),
    retentionMs: toMs(options.retention ?? DEFAULT_RETENTION),
    payloadLimit: options.payloadLimit ?? DEFAULT_PAYLOAD_LIMIT,
  };
}
