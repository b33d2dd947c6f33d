import { types } from 'node:util';
import { nextWaitMs } from '../../common/retry-schedule.js';
import { SpanKind, Traced } from '../../monitoring/tracing.js';
import type { WebhookMonitor } from '../../monitoring/webhook-monitor.js';
import type { DeliveryProfile, ProfileMessage } from '../../options/outbound-options.js';
import type { OutboundSettings } from '../../options/settings.js';
import { standardSignature } from '../../schemes/standard-webhooks.js';
import type { AttemptRecord, DeliveryResult } from '../deliveries/delivery-writes.js';
import type { OneOffTarget } from '../emitting/emit-types.js';
import type { SecretBox } from '../secret-box.js';
import { checkCustomHeaders, type HttpTransport, type OutgoingRequest } from '../transport/index.js';
import { endpointIdOf } from './lane-store.js';
import { PROBE_AFTER_FAILURES, type Lane, type Parcel } from './lane.js';
import { destinationOf } from './target.js';

export type Disable = (
  endpoint: { id: string; tenant: string | null },
  reason: string,
  resetCount: number,
) => Promise<void>;

/** The answers on which Standard Webhooks asks a sender to slow down. */
const OVERLOADED = new Set<number | undefined>([429, 502, 503, 504]);

/** Makes one attempt: signs, posts, and decides what the answer means for the delivery and for its endpoint. */
export class Courier {
  constructor(
    private readonly settings: OutboundSettings,
    private readonly transport: HttpTransport,
    private readonly box: SecretBox,
    private readonly monitor: WebhookMonitor,
    private readonly disable: Disable,
  ) {}

  /** Never rejects. Gives nothing for a request that a shutdown cut off, which says nothing about the endpoint. */
  async deliver(lane: Lane, parcel: Parcel, wasCutOff: () => boolean): Promise<DeliveryResult | undefined> {
    const { delivery, message } = parcel;
    const span = Traced.resume('webhook.deliver', SpanKind.CLIENT, message.trace)?.describe({
      'webhook.id': message.id,
      'webhook.type': delivery.type,
      'webhook.endpoint': endpointIdOf(lane.id),
      'webhook.attempt': delivery.attempt_count + 1,
    });
    const { resetCount } = lane;
    const at = Date.now();
    const began = performance.now();
    let answer: Omit<AttemptRecord, 'at' | 'durationMs'> & { retryAfterMs?: number };
    try {
      const request = this.requestFor(lane, parcel, at);
      answer = await (span ? span.activate(() => this.transport.post(request)) : this.transport.post(request));
    } catch (error) {
      this.monitor.log.trouble('Could not build a webhook request', error);
      answer = { errorCode: 'internal', error: "The request could not be built. The cause is in the sender's log." };
    }

    const { statusCode, excerpt, errorCode } = answer;
    const succeeded = statusCode !== undefined && statusCode >= 200 && statusCode < 300;
    const error = succeeded ? undefined : (answer.error ?? describeStatus(statusCode!));
    const attempt = {
      at,
      durationMs: Math.round(performance.now() - began),
      statusCode,
      excerpt: excerpt || undefined,
      errorCode,
      error,
    };
    span?.describe({ 'http.response.status_code': statusCode }).end(error);
    if (statusCode === undefined && wasCutOff()) return undefined;
    if (succeeded) {
      this.noteSuccess(lane, parcel);
      return { delivery, lease: lane.lease, attempt, status: 'succeeded' };
    }

    const retryAfterMs = answer.retryAfterMs && Math.min(answer.retryAfterMs, this.settings.maxRetryAfterMs);
    // An attempt from before a change, such as a new URL, says nothing about the endpoint as it is now.
    const counts = errorCode !== 'internal' && lane.resetCount === resetCount;
    const disabled = counts && (await this.noteFailure(lane, parcel, attempt, retryAfterMs));
    // The answer that disables an endpoint never ends a delivery: it is held with the rest.
    if (disabled) return { delivery, lease: lane.lease, attempt, status: 'held' };
    const waitMs =
      statusCode === 410 && !endpointIdOf(lane.id)
        ? undefined
        : nextWaitMs(lane.rules.retryScheduleMs, delivery.try_count + 1);
    if (waitMs === undefined) return { delivery, lease: lane.lease, attempt, status: 'failed' };
    return {
      delivery,
      lease: lane.lease,
      attempt,
      status: 'pending',
      waitMs: Math.ceil(Math.max(waitMs, retryAfterMs ?? 0)),
    };
  }

  /** Call when a result has been stored. */
  report({ delivery, attempt, status, waitMs = 0 }: DeliveryResult): void {
    const notice = {
      id: String(delivery.seq),
      messageId: delivery.message_id,
      endpointId: endpointIdOf(delivery.lane),
      type: delivery.type,
      tenant: delivery.tenant ?? undefined,
      statusCode: attempt.statusCode,
      attempt: delivery.attempt_count + 1,
      durationMs: attempt.durationMs,
    };
    if (status === 'succeeded') this.monitor.report('delivery.succeeded', notice);
    else if (status === 'failed') this.monitor.report('delivery.failed', { ...notice, error: attempt.error! });
    else if (status === 'pending')
      this.monitor.report('delivery.retrying', { ...notice, error: attempt.error!, retryInMs: waitMs });
  }

  private requestFor(lane: Lane, { delivery, message }: Parcel, nowMs: number): OutgoingRequest {
    const { id } = message;
    const oneOff = lane.destination ? undefined : this.box.open<OneOffTarget>(message.sealed!, id);
    const { url, headers: custom, secrets, keys } = oneOff ? destinationOf(oneOff.url, oneOff) : lane.destination!();
    const timestamp = Math.floor(nowMs / 1000);
    const headers: Record<string, string> = {
      'content-type': 'application/json',
      'user-agent': 'nestjs-hookline',
      ...custom,
    };
    let { body } = message;

    if (lane.rules.profile !== null) {
      const profile = this.settings.options.profiles?.[lane.rules.profile];
      if (!profile)
        throw new Error(`outbound.profiles has no '${lane.rules.profile}', which the endpoint ${lane.id} uses.`);
      body = bodyFor(profile, id, body);
      Object.assign(
        headers,
        checkProfileHeaders(
          profile.headers({ id, type: delivery.type, timestamp, body, secret: secrets[0]!, secrets }),
        ),
      );
    }
    headers['webhook-id'] = id;
    headers['webhook-timestamp'] = String(timestamp);
    headers['webhook-signature'] = keys.map((key) => standardSignature(key, id, String(timestamp), body)).join(' ');
    return { url, headers, body, timeoutMs: lane.rules.timeoutMs };
  }

  private noteSuccess(lane: Lane, { delivery }: Parcel): void {
    const endpointId = endpointIdOf(lane.id);
    if (endpointId && lane.failureCount >= PROBE_AFTER_FAILURES)
      this.monitor.report('endpoint.recovered', { endpointId, tenant: delivery.tenant ?? undefined });
    lane.succeeded();
  }

  /** Says whether the endpoint is to be disabled. If a change has just overtaken that, the held delivery is sent again. */
  private async noteFailure(
    lane: Lane,
    { delivery: { tenant } }: Parcel,
    { statusCode, error }: AttemptRecord,
    retryAfterMs?: number,
  ): Promise<boolean> {
    lane.failed(OVERLOADED.has(statusCode), retryAfterMs);
    const id = endpointIdOf(lane.id);
    if (!id) return false;
    if (lane.failureCount === PROBE_AFTER_FAILURES)
      this.monitor.report('endpoint.failing', { endpointId: id, tenant: tenant ?? undefined, error: error! });
    const gone = statusCode === 410;
    if (!gone && lane.failingMs! < this.settings.disableAfterMs) return false;
    lane.retire();
    try {
      await this.disable(
        { id, tenant },
        gone
          ? 'The endpoint answered 410 Gone.'
          : `Every attempt failed for ${this.settings.options.disableAfter ?? '5d'}. The last: ${error}`,
        lane.resetCount,
      );
      return true;
    } catch (cause) {
      this.monitor.log.trouble('Could not disable a webhook endpoint', cause);
      return false;
    }
  }
}

function describeStatus(statusCode: number): string {
  const advice = statusCode >= 300 && statusCode < 400 ? ' Redirects are not followed: register the final URL.' : '';
  return `The endpoint answered ${statusCode}.${advice}`;
}

function bodyFor(profile: DeliveryProfile, id: string, stored: Buffer): Buffer {
  if (!profile.body) return stored;
  const body = profile.body({ id, ...(JSON.parse(stored.toString()) as Omit<ProfileMessage, 'id'>) });
  if (types.isPromise(body)) throw new Error("A profile's body() must return the body itself, not a promise.");
  return Buffer.isBuffer(body) ? body : Buffer.from(typeof body === 'string' ? body : JSON.stringify(body));
}

/** Unlike an endpoint's owner, a profile may set the content type, as it may change the body. */
function checkProfileHeaders(headers: Record<string, string>): Record<string, string> {
  if (types.isPromise(headers))
    throw new Error("A profile's headers() must return the headers themselves, not a promise.");
  const { 'content-type': type, ...others } = Object.fromEntries(
    Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]),
  );
  return { ...checkCustomHeaders(others), ...(type && { 'content-type': type }) };
}
