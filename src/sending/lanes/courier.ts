import { messageOf } from '../../common/errors.js';
import { nextWaitMs } from '../../common/retry-schedule.js';
import { performance } from '../../common/timers.js';
import { SpanKind, Traced } from '../../monitoring/tracing.js';
import type { WebhookMonitor } from '../../monitoring/webhook-monitor.js';
import type { OutboundSettings } from '../../options/settings.js';
import type { AttemptRecord, DeliveryResult } from '../deliveries/delivery-writes.js';
import type { SecretBox } from '../secret-box.js';
import type { HttpTransport } from '../transport/index.js';
import { endpointIdOf } from './lane-store.js';
import { PROBE_AFTER_FAILURES, type Lane, type Parcel } from './lane.js';
import { requestFor } from './request.js';

export type Disable = (
  endpoint: { id: string; tenant: string | null },
  reason: string,
  resetCount: number,
) => Promise<void>;

/** The answers on which Standard Webhooks asks a sender to slow down. */
const OVERLOADED = new Set<number | undefined>([429, 502, 503, 504]);
const POSTPONE_MS = { least: 1_000, most: 30_000 };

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
      const request = requestFor(lane, parcel, at, this.box, this.settings.options.profiles);
      answer = await (span ? span.activate(() => this.transport.post(request)) : this.transport.post(request));
    } catch (error) {
      span?.end(messageOf(error));
      return this.postpone(lane, parcel, error);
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
    const counts = lane.resetCount === resetCount;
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
    if (!attempt) return;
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

  /**
   * For a fault of our own, such as a missing key or profile or no free file descriptor. The delivery steps out of the
   * way of the others, for longer the older it is.
   */
  private postpone(lane: Lane, { delivery }: Parcel, cause: unknown): DeliveryResult {
    this.monitor.log.trouble(
      'Could not build or send a webhook request, so its delivery waits',
      `Delivery ${delivery.seq} to ${endpointIdOf(lane.id) ?? 'a one-off target'}: ${messageOf(cause)}`,
    );
    lane.couldNotSend();
    const { least, most } = POSTPONE_MS;
    const waitMs = Math.min(most, Math.max(least, Math.ceil((Date.now() - delivery.created_at) / 4)));
    return { delivery, lease: lane.lease, status: 'pending', waitMs };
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
