import { toMs } from '../../common/duration.js';
import { WebhookInputError, WebhookNotFoundError } from '../../common/errors.js';
import { isId, newId } from '../../common/keys.js';
import { tenantKey, tenantOf } from '../../common/tenant.js';
import { assertValid } from '../../common/validation.js';
import { LONG_SESSION_MS } from '../../database/database.js';
import { eachStatus, ofTenant, pageOf, withinTimes, type Page, type Paging } from '../../database/listing.js';
import type { Session } from '../../database/session.js';
import { allOf, sql, type Sql } from '../../database/sql.js';
import { failureOf } from '../../database/storage-error.js';
import type { EmitResult } from '../emitting/emit-types.js';
import { newMessage } from '../emitting/message.js';
import { createLanes, outlastReadAhead, resumeLanes } from '../lanes/lane-store.js';
import { required } from '../required-sender.js';
import type { Sender } from '../sender.js';
import { newSecret } from '../signing-secret.js';
import { checkChanges, DEFAULT_SETTINGS, rotated } from './endpoint-changes.js';
import { endpointFrom, readEndpoints, settingsOf, type EndpointRow } from './endpoint-row.js';
import { endPause, forgetFailures, markActive, markDisabled, shelveBatch } from './endpoint-status.js';
import {
  ENDPOINT_STATUSES,
  EndpointChangeRules,
  EndpointFilterRules,
  NewEndpointRules,
  RotationRules,
  type EndpointChanges,
  type EndpointFilter,
  type EndpointSecrets,
  type EndpointSettings,
  type NewEndpoint,
  type RotationOptions,
  type WebhookEndpoint,
} from './endpoint.js';
import { assertNotLocked, assertUrlNotLocked } from './operator-lock.js';
import { subscribe, subscribesTo } from './subscriptions.js';

const PING_TYPE = 'webhook.ping';

/** Where events are sent. A change applies to the next attempt, on every instance. */
export class WebhookEndpoints {
  /** @internal */
  constructor(
    private readonly configured: Sender | undefined,
    private readonly tenant?: string,
  ) {}

  /** The same methods, confined to one tenant. They act as that tenant, who cannot undo an operator's `disable`. */
  forTenant(tenant: string): WebhookEndpoints {
    return new WebhookEndpoints(this.configured, tenantOf({ tenant }, this.tenant));
  }

  /** The secret is in this result only: pass it on to the endpoint's owner. */
  async create(input: NewEndpoint): Promise<WebhookEndpoint & { secret: string }> {
    const { db, box } = this.sender;
    assertValid(NewEndpointRules, input, 'endpoint', WebhookInputError);
    const tenant = tenantOf(input, this.tenant) ?? null;
    const changes = await checkChanges({ ...input, url: input.url ?? '' }, this.sender);
    const id = newId('ep');
    const settings = { ...DEFAULT_SETTINGS, ...changes.settings } as EndpointSettings;
    const secrets: EndpointSecrets = { secret: newSecret(), previous: [], headers: {}, ...changes.secrets };
    const sealed = box.seal(secrets, id);
    const inserted = this.sender.register(async (session) => {
      await this.assertMayUse(session, settings.url);
      await session.run(sql`
        INSERT INTO ${db.tables.endpoints} (id, created_at, status, tenant, tenant_key, settings, sealed)
        VALUES (${id}, ${db.dialect.now}, 'active', ${tenant}, ${tenantKey(tenant)}, ${JSON.stringify(settings)}, ${sealed})`);
      await subscribe(session, { id, tenant, status: 'active' }, settings.eventTypes);
      await createLanes(session, [id]);
      return this.mustRead(session, id);
    });
    const row = await inserted.catch((error: unknown) => this.ifCommitted(id, sealed, error));
    return { ...endpointFrom(row), secret: secrets.secret };
  }

  async get(id: string): Promise<WebhookEndpoint | null> {
    const [row] = await this.sender.db.session((session) => readEndpoints(session, this.only(id)));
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
    const rows = await db.session((session) => readEndpoints(session, db.dialect.isIn('seq', items)));
    return { items: rows.map(endpointFrom), nextCursor };
  }

  async update(id: string, input: EndpointChanges): Promise<WebhookEndpoint> {
    assertValid(EndpointChangeRules, input, 'changes', WebhookInputError);
    await this.mustGet(id);
    const changes = await checkChanges(input, this.sender);
    const endpoint = await this.change(id, async (session, row, secrets) => {
      const before = settingsOf(row);
      const settings = { ...before, ...changes.settings };
      if (settings.url !== before.url) {
        this.assertMay(row, 'change its URL');
        await this.assertMayUse(session, settings.url);
      }
      await session.run(
        sql`UPDATE ${session.dialect.tables.endpoints} SET settings = ${JSON.stringify(settings)} WHERE id = ${id}`,
      );
      if (changes.settings.eventTypes) await subscribe(session, row, settings.eventTypes);
      if (settings.url !== before.url) await forgetFailures(session, id);
      // The change may be the cure for what paused it.
      else if (settings.rateLimit !== before.rateLimit || row.failure_count) await endPause(session, id);
      // Replacing everything needs no old key, so it mends an endpoint whose key is lost.
      const { secret, headers } = changes.secrets;
      return secret && headers ? { secret, previous: [], headers } : { ...secrets(), ...changes.secrets };
    });
    this.sender.wake([id]);
    return endpoint;
  }

  /** Its open deliveries are cancelled, and its history stays until retention removes it. */
  async delete(id: string): Promise<void> {
    const { db } = this.sender;
    await db.transaction(async (session) => {
      const row = await this.mustRead(session, id, true);
      this.assertMay(row, 'delete it');
      await session.run(sql`DELETE FROM ${db.tables.endpoints} WHERE id = ${id}`);
      await subscribe(session, row, []);
    });
    await this.shelve(id);
  }

  /** Its deliveries, new ones too, are `held` until `enable`. Outside `forTenant`, its tenant cannot undo this. */
  async disable(id: string, reason = 'Disabled by hand.'): Promise<WebhookEndpoint> {
    if (typeof reason !== 'string' || reason.length > 1_000)
      throw new WebhookInputError('reason must be text of at most 1,000 characters.');
    const [before, after] = await this.sender.db.transaction(async (session) => {
      const row = await this.mustRead(session, id, true);
      await markDisabled(session, row, reason, this.tenant === undefined ? 'operator' : 'tenant');
      return [row, await this.mustRead(session, id)] as const;
    });
    if (before.status === 'active') this.sender.reportDisabled(after, reason);
    await this.shelve(id);
    return endpointFrom(after);
  }

  /** Sends what was held. */
  async enable(id: string): Promise<WebhookEndpoint> {
    const enabled = await this.sender.db.transaction(async (session) => {
      const row = await this.mustRead(session, id, true);
      this.assertMay(row, 'enable it');
      if (row.status === 'disabled') await this.assertMayUse(session, settingsOf(row).url);
      await markActive(session, id);
      return this.mustRead(session, id);
    }, LONG_SESSION_MS);
    this.sender.wake([id]);
    return endpointFrom(enabled);
  }

  /** During the overlap every request, retries included, is signed with the new and the previous secret. */
  async rotateSecret(id: string, options: RotationOptions = {}): Promise<WebhookEndpoint & { secret: string }> {
    assertValid(RotationRules, options, 'options', WebhookInputError);
    const { secret = newSecret(), overlap = '24h' } = options;
    const endpoint = await this.change(id, (_session, row, secrets) =>
      rotated(secrets(), secret, row.now_at, toMs(overlap)),
    );
    return { ...endpoint, secret };
  }

  /** Emits a `webhook.ping` event to this endpoint alone, whatever its event types. */
  async ping(id: string): Promise<EmitResult> {
    const { sender } = this;
    const { tenant, status } = await this.mustGet(id);
    await resumeLanes(sender.db, [id]);
    sender.wake([id]);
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

  private async mustRead(session: Session, id: string, lock = false): Promise<EndpointRow> {
    return (await readEndpoints(session, this.only(id), lock))[0] ?? notFound();
  }

  private assertMay(row: EndpointRow, action: string): void {
    if (this.tenant !== undefined) assertNotLocked(row, action);
  }

  private async assertMayUse(session: Session, url: string): Promise<void> {
    if (this.tenant !== undefined) await assertUrlNotLocked(session, this.tenant, url);
  }

  /** Nothing may fail after the commit: a new secret would be in use that the caller never saw. */
  private async change(
    id: string,
    apply: (
      session: Session,
      row: EndpointRow,
      secrets: () => EndpointSecrets,
    ) => EndpointSecrets | Promise<EndpointSecrets>,
  ): Promise<WebhookEndpoint> {
    const { db, box } = this.sender;
    let sealed: string | undefined;
    const changed = await db
      .transaction(async (session) => {
        const row = await this.mustRead(session, id, true);
        sealed = box.seal(await apply(session, row, () => box.open(row.sealed, id)), id);
        await session.run(sql`UPDATE ${db.tables.endpoints} SET sealed = ${sealed} WHERE id = ${id}`);
        return this.mustRead(session, id);
      })
      .catch((error: unknown) => this.ifCommitted(id, sealed, error));
    await outlastReadAhead(db, [id]);
    return endpointFrom(changed);
  }

  /** A connection can break between a commit and its confirmation. No two encryptions are alike, so the row tells. */
  private async ifCommitted(id: string, sealed: string | undefined, error: unknown): Promise<EndpointRow> {
    if (sealed === undefined || failureOf(error) !== 'unavailable') throw error;
    const row = await this.sender.db.session((session) => this.mustRead(session, id)).catch(() => undefined);
    if (row?.sealed !== sealed) throw error;
    return row;
  }

  /** Holds or cancels the open deliveries. A failure is only logged: a worker that finds one due does the same. */
  private async shelve(id: string): Promise<void> {
    const { db, monitor } = this.sender;
    try {
      while ((await shelveBatch(db, id)) > 0);
    } catch (error) {
      monitor.log.trouble('Could not hold or cancel the deliveries of a webhook endpoint', error);
    }
    await outlastReadAhead(db, [id]);
  }
}

function notFound(): never {
  throw new WebhookNotFoundError('There is no such endpoint.');
}
