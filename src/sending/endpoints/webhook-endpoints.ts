import { toMs } from '../../common/duration.js';
import { WebhookInputError, WebhookNotFoundError } from '../../common/errors.js';
import { isId, newId } from '../../common/keys.js';
import { tenantKey, tenantOf } from '../../common/tenant.js';
import { assertValid } from '../../common/validation.js';
import { dateOf, eachStatus, ofTenant, pageOf, withinTimes, type Page, type Paging } from '../../database/listing.js';
import type { Session } from '../../database/session.js';
import { allOf, sql, type Sql } from '../../database/sql.js';
import type { EmitResult } from '../emitting/emit-types.js';
import { newMessage } from '../emitting/message.js';
import { createLanes, outlastReadAhead, resumeLanes } from '../lanes/lane-store.js';
import { required } from '../required-sender.js';
import type { Sender } from '../sender.js';
import { newSecret } from '../signing-secret.js';
import { checkCustomHeaders } from '../transport/custom-headers.js';
import { endPause, forgetFailures, markActive, shelveBatch } from './endpoint-status.js';
import {
  DEFAULT_CONCURRENCY,
  ENDPOINT_STATUSES,
  EndpointChangeRules,
  EndpointFilterRules,
  NewEndpointRules,
  RotationRules,
  type EndpointChanges,
  type EndpointFilter,
  type EndpointSecrets,
  type EndpointSettings,
  type EndpointStatus,
  type NewEndpoint,
  type RotationOptions,
  type WebhookEndpoint,
} from './endpoint.js';
import { subscribe, subscribesTo } from './subscriptions.js';

const PING_TYPE = 'webhook.ping';
const MOST_PREVIOUS_SECRETS = 4;

const DEFAULTS: Omit<EndpointSettings, 'url'> = {
  description: null,
  eventTypes: ['*'],
  headerNames: [],
  profile: null,
  concurrency: DEFAULT_CONCURRENCY,
  rateLimit: null,
  retrySchedule: null,
  timeout: null,
};

interface EndpointRow {
  id: string;
  tenant: string | null;
  status: EndpointStatus;
  settings: string;
  sealed: string;
  created_at: number;
  disabled_at: number | null;
  disabled_reason: string | null;
  failure_count: number | null;
  first_failure_at: number | null;
  now_at: number;
}

/** Where events are sent. A change applies to the next attempt, on every instance. */
export class WebhookEndpoints {
  /** @internal */
  constructor(
    private readonly configured: Sender | undefined,
    private readonly tenant?: string,
  ) {}

  /** The same methods, confined to one tenant. */
  forTenant(tenant: string): WebhookEndpoints {
    return new WebhookEndpoints(this.configured, tenantOf({ tenant }, this.tenant));
  }

  /** The secret is in this result only: pass it on to the endpoint's owner. */
  async create(input: NewEndpoint): Promise<WebhookEndpoint & { secret: string }> {
    const { db, box } = this.sender;
    assertValid(NewEndpointRules, input, 'endpoint', WebhookInputError);
    const tenant = tenantOf(input, this.tenant) ?? null;
    const changes = await this.check({ ...input, url: input.url ?? '' });
    const id = newId('ep');
    const settings = { ...DEFAULTS, ...changes.settings } as EndpointSettings;
    const secrets: EndpointSecrets = { secret: newSecret(), previous: [], headers: {}, ...changes.secrets };
    const endpoint = await this.sender.register(async (session) => {
      await session.run(sql`
        INSERT INTO ${db.tables.endpoints} (id, created_at, status, tenant, tenant_key, settings, sealed)
        VALUES (${id}, ${db.dialect.now}, 'active', ${tenant}, ${tenantKey(tenant)}, ${JSON.stringify(settings)}, ${box.seal(secrets, id)})`);
      await subscribe(session, { id, tenant, status: 'active' }, settings.eventTypes);
      await createLanes(session, [id]);
      return (await this.read(session, sql`id = ${id}`))[0]!;
    });
    return { ...endpointFrom(endpoint), secret: secrets.secret };
  }

  async get(id: string): Promise<WebhookEndpoint | null> {
    const [row] = await this.sender.db.session((session) => this.read(session, this.only(id)));
    return row ? endpointFrom(row) : null;
  }

  /** Newest first. */
  async list({ limit, cursor, ...filter }: EndpointFilter & Paging = {}): Promise<Page<WebhookEndpoint>> {
    const { db } = this.sender;
    assertValid(EndpointFilterRules, filter, 'filter', WebhookInputError);
    const where = allOf([
      ofTenant(tenantOf(filter, this.tenant)),
      withinTimes(filter),
      filter.type !== undefined && subscribesTo(db.dialect, filter.type),
    ]);
    const branches = eachStatus(filter.status ? [filter.status] : ENDPOINT_STATUSES);
    const { items, nextCursor } = await pageOf(db, { table: db.tables.endpoints, branches, where }, { limit, cursor });
    const rows = await db.session((session) => this.read(session, db.dialect.isIn('seq', items)));
    return { items: rows.map(endpointFrom), nextCursor };
  }

  async update(id: string, input: EndpointChanges): Promise<WebhookEndpoint> {
    assertValid(EndpointChangeRules, input, 'changes', WebhookInputError);
    await this.mustGet(id);
    const changes = await this.check(input);
    await this.change(id, async (session, row, secrets) => {
      const before = JSON.parse(row.settings) as EndpointSettings;
      const settings = { ...before, ...changes.settings };
      await session.run(
        sql`UPDATE ${session.dialect.tables.endpoints} SET settings = ${JSON.stringify(settings)} WHERE id = ${id}`,
      );
      if (changes.settings.eventTypes) await subscribe(session, row, settings.eventTypes);
      if (settings.url !== before.url) await forgetFailures(session, id);
      else if (settings.rateLimit !== before.rateLimit) await endPause(session, id);
      return { ...secrets, ...changes.secrets };
    });
    // The change may be the cure for what paused it.
    await this.resume(id);
    return this.mustGet(id);
  }

  /** Its open deliveries are cancelled, and its history stays until retention removes it. */
  async delete(id: string): Promise<void> {
    const { db } = this.sender;
    const endpoint = await this.mustGet(id);
    await db.transaction(async (session) => {
      await session.run(sql`DELETE FROM ${db.tables.endpoints} WHERE id = ${id}`);
      await subscribe(session, endpoint, []);
    });
    await this.shelve(id);
  }

  /** Its deliveries, new ones too, are `held` until `enable`. */
  async disable(id: string, reason = 'Disabled by hand.'): Promise<WebhookEndpoint> {
    if (typeof reason !== 'string' || reason.length > 1_000)
      throw new WebhookInputError('reason must be text of at most 1,000 characters.');
    await this.sender.disable(await this.mustGet(id), reason);
    await this.shelve(id);
    return this.mustGet(id);
  }

  /** Sends what was held. */
  async enable(id: string): Promise<WebhookEndpoint> {
    await this.mustGet(id);
    await markActive(this.sender.db, id);
    this.sender.wake([id]);
    return this.mustGet(id);
  }

  /** During the overlap every request, retries included, is signed with the new and the previous secret. */
  async rotateSecret(id: string, options: RotationOptions = {}): Promise<WebhookEndpoint & { secret: string }> {
    assertValid(RotationRules, options, 'options', WebhookInputError);
    const secret = options.secret ?? newSecret();
    await this.change(id, (_session, { now_at: now }, secrets) => {
      const endsAt = now + toMs(options.overlap ?? '24h');
      // No earlier secret outlasts this overlap, so '0s' after a leak ends them all.
      const previous = [
        { secret: secrets.secret, endsAt },
        ...secrets.previous.map((old) => ({ ...old, endsAt: Math.min(old.endsAt, endsAt) })),
      ];
      return {
        ...secrets,
        secret,
        previous: previous.filter((old) => old.endsAt > now).slice(0, MOST_PREVIOUS_SECRETS),
      };
    });
    return { ...(await this.mustGet(id)), secret };
  }

  /** Emits a `webhook.ping` event to this endpoint alone, whatever its event types. */
  async ping(id: string): Promise<EmitResult> {
    const { sender } = this;
    const { tenant, status } = await this.mustGet(id);
    await this.resume(id);
    const message = newMessage(
      { type: PING_TYPE, data: { endpointId: id } },
      tenant ?? undefined,
      sender.settings.payloadLimit,
    );
    const [result] = await sender.outbox.add([
      { ...message, recipient: { endpoint_id: id, disabled: Number(status === 'disabled') } },
    ]);
    return result!;
  }

  private get sender(): Sender {
    return required(this.configured);
  }

  private only(id: string): Sql {
    return allOf([sql`id = ${isId('ep', id) ? id : ''}`, ofTenant(this.tenant)]);
  }

  private async mustGet(id: string): Promise<WebhookEndpoint> {
    return (await this.get(id)) ?? notFound();
  }

  private read(session: Session, where: Sql, lock = false): Promise<EndpointRow[]> {
    const { dialect } = session;
    const health = (column: Sql): Sql =>
      sql`(SELECT ${column} FROM ${dialect.tables.lanes} l WHERE l.id = e.id) AS ${column}`;
    return session.rows(sql`
      SELECT id, tenant, status, settings, sealed, created_at, disabled_at, disabled_reason, ${dialect.now} AS now_at,
        ${health(sql`failure_count`)}, ${health(sql`first_failure_at`)}
      FROM ${dialect.tables.endpoints} e WHERE ${where} ORDER BY created_at DESC, seq DESC ${lock ? dialect.forUpdate() : sql``}`);
  }

  private async change(
    id: string,
    apply: (session: Session, row: EndpointRow, secrets: EndpointSecrets) => EndpointSecrets | Promise<EndpointSecrets>,
  ): Promise<void> {
    const { db, box } = this.sender;
    await db.transaction(async (session) => {
      const [row = notFound()] = await this.read(session, this.only(id), true);
      const secrets = await apply(session, row, box.open(row.sealed, id));
      await session.run(sql`UPDATE ${db.tables.endpoints} SET sealed = ${box.seal(secrets, id)} WHERE id = ${id}`);
    });
    await outlastReadAhead(db, [id]);
  }

  private async shelve(id: string): Promise<void> {
    while ((await shelveBatch(this.sender.db, id)) > 0);
    await outlastReadAhead(this.sender.db, [id]);
  }

  private async resume(id: string): Promise<void> {
    await resumeLanes(this.sender.db, [id]);
    this.sender.wake([id]);
  }

  private async check({
    url,
    headers,
    secret,
    ...rest
  }: EndpointChanges): Promise<{ settings: Partial<EndpointSettings>; secrets: Partial<EndpointSecrets> }> {
    const { policy, settings: outbound } = this.sender;
    const profiles = Object.keys(outbound.options.profiles ?? {});
    if (rest.profile != null && !profiles.includes(rest.profile)) {
      throw new WebhookInputError(
        `profile must name one of outbound.profiles, which has ${profiles.join(', ') || 'none'}.`,
      );
    }
    const given = Object.entries(rest).filter(([name, value]) => name in DEFAULTS && value !== undefined);
    const settings: Partial<EndpointSettings> = Object.fromEntries(
      given.map(([name, value]) => [name, value ?? DEFAULTS[name as keyof typeof DEFAULTS]]),
    );
    const secrets: Partial<EndpointSecrets> = secret === undefined ? {} : { secret, previous: [] };
    if (headers !== undefined) {
      secrets.headers = checkCustomHeaders(headers ?? {});
      settings.headerNames = Object.keys(secrets.headers);
    }
    if (url !== undefined) settings.url = (await policy.checkDestination(url)).href;
    return { settings, secrets };
  }
}

function notFound(): never {
  throw new WebhookNotFoundError('There is no such endpoint.');
}

function endpointFrom(row: EndpointRow): WebhookEndpoint {
  return {
    id: row.id,
    tenant: row.tenant,
    status: row.status,
    ...(JSON.parse(row.settings) as EndpointSettings),
    createdAt: new Date(row.created_at),
    disabledAt: dateOf(row.disabled_at),
    disabledReason: row.disabled_reason,
    failureCount: row.failure_count ?? 0,
    failingSince: dateOf(row.first_failure_at),
  };
}
