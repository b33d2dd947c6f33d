import type { IncomingMessage } from 'node:http';
import { clearTimeout, performance, setTimeout } from '../common/timers.js';
import { WebhookRejection } from '../schemes/rejection.js';
import type { BodyBudget, Share } from './body-budget.js';
import { takeRecording } from './body-recorder.js';
import { bytesOf, Chunks, SMALL_BYTES } from './chunks.js';
import { compressionsIn, inflate } from './content-encoding.js';
import type { Exchange } from './exchange.js';

const READ_TIMEOUT_MS = 30_000;
const WAIT_TIMEOUT_MS = 60_000;
const DISCARD_MS = 2_000;

/** Reads one request's body within a size, a time and a shared memory budget. */
export class BodyReader {
  private readonly request: IncomingMessage;
  private readonly declared: number;
  private share: Share | undefined;
  private waitedMs = 0;
  private isWaiting = false;

  constructor(
    private readonly exchange: Exchange,
    private readonly limit: number,
    private readonly budget: BodyBudget,
  ) {
    this.request = exchange.request;
    this.declared = Number(this.request.headers['content-length']);
  }

  async read(): Promise<Buffer> {
    const { request, limit } = this;
    const recording = takeRecording(request);
    if (this.declared > limit || (recording?.chunks.size ?? 0) > limit) throw tooLarge(limit);
    const isSpent = recording
      ? recording.state === 'lost' || (request.readableEnded && !request.readableDidRead)
      : request.readableEnded || request.readableDidRead;
    if (this.exchange.body || isSpent) return this.alreadyRead(recording?.state === 'lost');

    const compressions = compressionsIn(request.headers['content-encoding']);
    const chunks = recording?.chunks ?? new Chunks();
    try {
      if (!request.readableEnded) await this.collect(chunks, compressions.length > 0 ? limit : 0);
      const bytes = chunks.drain();
      return compressions.length > 0 ? await this.inflate(bytes, compressions) : bytes;
    } catch (error) {
      chunks.clear();
      if (this.share) this.budget.release(this.share);
      throw error;
    }
  }

  /** `afterwards` is the room that the body will need once it has arrived. */
  private collect(chunks: Chunks, afterwards: number): Promise<void> {
    const { request, limit } = this;
    return new Promise((resolve, reject) => {
      let room: Promise<unknown> | undefined;
      const settle = (error?: unknown): void => {
        clearTimeout(timer);
        request.off('data', onData);
        if (this.share) this.share.drop = undefined;
        if (error) reject(error);
        else resolve();
      };
      const drop = (): void =>
        settle(new WebhookRejection('body-timeout', 'The body came too slowly while others were waiting for memory.'));
      const onData = (chunk: Buffer | string): void => {
        const bytes = bytesOf(chunk, request.readableEncoding);
        if (chunks.size + bytes.length > limit) return settle(tooLarge(limit));
        chunks.add(bytes);
        if (chunks.size <= SMALL_BYTES) return;
        const later = Math.max(0, (this.declared || limit) - chunks.size) + afterwards;
        room = this.take(bytes.length, later, drop)?.then(() => request.resume(), settle);
        if (room) request.pause();
      };

      // The time in which the body waited for room is not the sender's.
      let excusedMs = 0;
      const onTimeout = (): void => {
        const owedMs = this.isWaiting ? READ_TIMEOUT_MS : this.waitedMs - excusedMs;
        if (!this.isWaiting) excusedMs = this.waitedMs;
        if (owedMs > 0) timer = setTimeout(onTimeout, owedMs);
        else
          settle(new WebhookRejection('body-timeout', `The body did not arrive within ${READ_TIMEOUT_MS / 1000} s.`));
      };
      let timer = setTimeout(onTimeout, READ_TIMEOUT_MS);

      request.on('data', onData);
      request.on('error', () => settle(hungUp()));
      // A stream may end while it is paused on its last chunk.
      request.on('end', () => (room ? void room.then(() => settle()) : settle()));
      if (request.destroyed) settle(hungUp());
      else request.resume();
    });
  }

  private async inflate(packed: Buffer, compressions: readonly string[]): Promise<Buffer> {
    const { limit } = this;
    if (packed.length <= SMALL_BYTES) {
      const small = await inflate(packed, compressions, Math.min(limit, SMALL_BYTES));
      if (small) return small;
    }
    await this.take(limit, 0);
    const body = await inflate(packed, compressions, limit);
    if (!body) throw tooLarge(limit);
    this.budget.shrink(this.share!, body.length);
    return body;
  }

  /** Takes room until the request is answered. Gives a promise if it has to wait. */
  private take(bytes: number, later: number, drop?: () => void): Promise<void> | undefined {
    const { response } = this.exchange;
    const isOver = (): boolean => response.closed || response.writableEnded || this.request.socket?.destroyed;
    if (isOver()) return Promise.reject(hungUp());
    if (!this.share) {
      const share = (this.share = { drop, isOver });
      response.once('close', () => this.budget.release(share));
    }
    const granted = this.budget.take(this.share, bytes, later);
    return granted && this.waitFor(granted);
  }

  private async waitFor(granted: Promise<void>): Promise<void> {
    const { response } = this.exchange;
    const since = performance.now();
    let timer: NodeJS.Timeout | undefined;
    let onClose!: () => void;
    this.isWaiting = true;
    try {
      await new Promise<void>((resolve, reject) => {
        const giveUp = (): void =>
          reject(new WebhookRejection('unavailable', 'Too many large bodies are being received at once.'));
        timer = setTimeout(giveUp, WAIT_TIMEOUT_MS - this.waitedMs);
        response.once('close', (onClose = (): void => reject(hungUp())));
        void granted.then(resolve);
      });
    } finally {
      clearTimeout(timer);
      response.off('close', onClose);
      this.isWaiting = false;
      this.waitedMs += performance.now() - since;
    }
  }

  /** The bytes that were captured for another route, or that a serverless host has left on the request. */
  private alreadyRead(wasLost: boolean): Buffer {
    const candidates = [this.exchange.host, this.request].flatMap((holder) => {
      const { rawBody, body } = holder as { rawBody?: unknown; body?: unknown };
      return [typeof rawBody === 'string' ? Buffer.from(rawBody) : rawBody, body];
    });
    const isEmpty = this.declared === 0 || (Number.isNaN(this.declared) && !this.request.readableDidRead);
    const left = this.declared === 0 ? undefined : candidates.find((candidate) => Buffer.isBuffer(candidate));
    const bytes = this.exchange.body ?? left ?? (isEmpty ? Buffer.alloc(0) : undefined);
    if (!bytes && wasLost)
      throw new WebhookRejection('unavailable', 'Too many large bodies are being received at once.');
    if (!bytes) {
      throw new WebhookRejection(
        'body-consumed',
        'The request body was read before it reached the app, so its signature cannot be checked. Have the host keep the bytes as request.rawBody.',
      );
    }
    if (bytes.length > this.limit) throw tooLarge(this.limit);
    return bytes;
  }
}

/** Drops the rest of a refused body. Hanging up at once would keep most senders from seeing the answer. */
export function discardBody(request: IncomingMessage): void {
  request.resume();
  if (!request.complete) setTimeout(() => request.complete || request.destroy(), DISCARD_MS).unref();
}

function hungUp(): WebhookRejection {
  return new WebhookRejection('unreadable-body', 'The sender hung up before the end of the body.');
}

function tooLarge(limit: number): WebhookRejection {
  return new WebhookRejection(
    'body-too-large',
    `The body is over the limit of ${limit} bytes. If the sender is genuine, raise the source's bodyLimit.`,
  );
}
