import { messageOf } from '../common/errors.js';
import type { Inbox } from '../handling/inbox.js';
import { SpanKind, Traced } from '../monitoring/tracing.js';
import type { WebhookMonitor } from '../monitoring/webhook-monitor.js';
import type { Settings, Source } from '../options/settings.js';
import type { SignedRequest, VerificationClock } from '../schemes/contract.js';
import { WebhookRejection } from '../schemes/rejection.js';
import { admit, headersOf, resolveKeys } from './admission.js';
import { BodyBudget } from './body-budget.js';
import { BodyReader, discardBody } from './body-reader.js';
import { answer, type Exchange, type Verification } from './exchange.js';

const UNSOURCED_BODY_LIMIT = 5 * 1024 * 1024;

/** The way of a request: capture, verify, store, answer. */
export class Receiver {
  private readonly budget = new BodyBudget();

  constructor(
    private readonly inbox: Inbox,
    private readonly monitor: WebhookMonitor,
  ) {}

  /** Reads the bytes, before any parser can. Gives `false` when it has refused the request instead. */
  async capture(exchange: Exchange): Promise<boolean> {
    const { source, request } = exchange;
    try {
      source?.scheme.checkHeaders(signedRequest(exchange, source), clockOf(source));
      exchange.body = await new BodyReader(exchange, source?.bodyLimit ?? UNSOURCED_BODY_LIMIT, this.budget).read();
      return true;
    } catch (error) {
      this.refuse(exchange, error);
      discardBody(request);
      return false;
    }
  }

  /** All that a generated route does. */
  async receive(exchange: Exchange): Promise<void> {
    const source = exchange.source!;
    const span = Traced.here('webhook.receive', SpanKind.PRODUCER, exchange.request.headers)?.describe({
      'webhook.source': source.name,
    });
    try {
      const { request } = exchange.verification ?? (await this.verify(exchange));
      const content = request.read();
      if ('handshake' in content) return answer(exchange, content.handshake);
      const isInline = (type: string): boolean => this.inbox.hasInlineHandler(source.name, type);
      const arrival = await admit(exchange, content.events, span?.stored ?? null, isInline);
      const reply = arrival.events.length === 0 ? undefined : await this.inbox.accept(arrival);
      if (reply === 'unfinished')
        throw new WebhookRejection('unavailable', 'The inline handler of this event has not finished.');
      answer(exchange, reply === 'failed' ? source.scheme.refusal(500) : (reply ?? content.acknowledgement));
    } catch (error) {
      this.refuse(exchange, error);
    } finally {
      const status = exchange.response.statusCode;
      span?.describe({ 'http.response.status_code': status }).end(status >= 400 ? `Answered ${status}` : undefined);
    }
  }

  /** Throws unless the captured bytes are signed with the source's keys. */
  async verify(exchange: Exchange): Promise<Verification> {
    const source = exchange.source!;
    const { verifier, tenant } = source.verifier
      ? { verifier: source.verifier, tenant: undefined }
      : await resolveKeys(exchange, source);
    return (exchange.verification = {
      request: verifier.verify(signedRequest(exchange, source), clockOf(source)),
      tenant,
    });
  }

  /** The sender learns the status; the log and the monitor learn why. Any unexpected failure asks for a retry. */
  refuse(exchange: Exchange, error: unknown): void {
    const { source } = exchange;
    const { status, reason, message } =
      error instanceof WebhookRejection ? error : new WebhookRejection('unavailable', messageOf(error));
    this.monitor.report('event.rejected', { source: source?.name ?? '', status, reason, message });
    const refusal = source?.scheme.refusal(status) ?? { status };
    const explains = (reason === 'missing-id' || reason === 'body-consumed') && typeof refusal.body !== 'object';
    answer(exchange, explains ? { ...refusal, body: message } : refusal);
  }
}

/** No webhook route takes more. */
export function largestBodyLimit({ sources }: Settings): number {
  return Math.max(UNSOURCED_BODY_LIMIT, ...Array.from(sources.values(), ({ bodyLimit }) => bodyLimit));
}

const NO_BODY = Buffer.alloc(0);

function signedRequest(exchange: Exchange, source: Source): SignedRequest {
  return {
    method: exchange.request.method!,
    url: source.publicUrl + exchange.url,
    headers: headersOf(exchange),
    body: exchange.body ?? NO_BODY,
  };
}

function clockOf(source: Source): VerificationClock {
  return { nowMs: Date.now(), toleranceMs: source.toleranceMs };
}
