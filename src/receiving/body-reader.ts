import type { IncomingMessage, ServerResponse } from 'node:http';
import { promisify } from 'node:util';
import { brotliDecompress, unzip } from 'node:zlib';
import { WebhookRejection } from '../schemes/rejection.js';
import { BodyBudget } from './body-budget.js';

/** Bodies up to this size never wait for the budget. */
const SMALL_BYTES = 128 * 1024;
const READ_TIMEOUT_MS = 30_000;
const DISCARD_MS = 2_000;

const INFLATERS = new Map([
  ['gzip', promisify(unzip)],
  ['x-gzip', promisify(unzip)],
  ['deflate', promisify(unzip)],
  ['br', promisify(brotliDecompress)],
]);

/** Reads request bodies within a size, a time and a shared memory budget. */
export class BodyReader {
  private readonly budget = new BodyBudget();

  /** `host` is the framework's request, where a serverless host leaves the bytes that it has read. */
  read(request: IncomingMessage, response: ServerResponse, host: object, limit: number): Promise<Buffer> {
    const declared = Number(request.headers['content-length']);
    if (declared > limit) throw tooLarge(limit);
    if (request.readableEnded || request.readableDidRead)
      return Promise.resolve(leftByHost([host, request], declared, limit));
    const encoding = request.headers['content-encoding']?.trim().toLowerCase() || 'identity';
    if (encoding === 'identity') return this.collect(request, response, limit, declared || limit);
    return this.inflate(request, response, limit, encoding);
  }

  private collect(
    request: IncomingMessage,
    response: ServerResponse,
    limit: number,
    expected: number,
  ): Promise<Buffer> {
    return new Promise((resolve, reject) => {
      let chunks: Buffer[] = [];
      let size = 0;
      const fail = (error: unknown): void => {
        clearTimeout(timer);
        request.off('data', onData);
        chunks = [];
        reject(error);
      };
      const onData = (chunk: Buffer): void => {
        const wasSmall = size <= SMALL_BYTES;
        size += chunk.length;
        if (size > limit) return fail(tooLarge(limit));
        chunks.push(chunk);
        if (wasSmall && size > SMALL_BYTES) {
          request.pause();
          this.reserve(expected, response).then(() => request.resume(), fail);
        }
      };
      const timer = setTimeout(
        () => fail(new WebhookRejection('body-timeout', `The body did not arrive within ${READ_TIMEOUT_MS / 1000} s.`)),
        READ_TIMEOUT_MS,
      );
      request.on('data', onData);
      request.on('error', () =>
        fail(new WebhookRejection('unreadable-body', 'The sender hung up before the end of the body.')),
      );
      request.on('end', () => {
        clearTimeout(timer);
        resolve(chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks));
        chunks = [];
      });
    });
  }

  private async inflate(
    request: IncomingMessage,
    response: ServerResponse,
    limit: number,
    encoding: string,
  ): Promise<Buffer> {
    const inflater = INFLATERS.get(encoding);
    if (!inflater) throw new WebhookRejection('unreadable-body', 'The Content-Encoding is not gzip, deflate or br.');
    const packed = await this.collect(request, response, limit, limit);
    const within = (most: number): Promise<Buffer | undefined> =>
      inflater(packed, { maxOutputLength: most }).catch((error: { code?: string }) => {
        if (error.code === 'ERR_BUFFER_TOO_LARGE') return undefined;
        throw new WebhookRejection('unreadable-body', `The body is not valid ${encoding}.`);
      });
    if (packed.length <= SMALL_BYTES) {
      const small = await within(Math.min(limit, SMALL_BYTES));
      if (small) return small;
      await this.reserve(limit, response);
    }
    const body = await within(limit);
    if (!body) throw tooLarge(limit);
    return body;
  }

  private async reserve(bytes: number, response: ServerResponse): Promise<void> {
    await this.budget.reserve(bytes);
    if (response.closed || response.writableEnded) this.budget.release(bytes);
    else response.once('close', () => this.budget.release(bytes));
  }
}

/** Drops the rest of a refused body. Hanging up at once would keep most senders from seeing the answer. */
export function discardBody(request: IncomingMessage): void {
  if (request.complete) return;
  request.resume();
  setTimeout(() => request.complete || request.destroy(), DISCARD_MS).unref();
}

function leftByHost(holders: readonly object[], declared: number, limit: number): Buffer {
  const candidates = holders.flatMap((holder) => {
    const { rawBody, body } = holder as { rawBody?: unknown; body?: unknown };
    return [typeof rawBody === 'string' ? Buffer.from(rawBody) : rawBody, body];
  });
  const bytes = declared === 0 ? Buffer.alloc(0) : candidates.find((candidate) => Buffer.isBuffer(candidate));
  if (!bytes) {
    throw new WebhookRejection(
      'body-consumed',
      'The request body was read before it reached the app, so its signature cannot be checked. Have the host keep the bytes as request.rawBody.',
    );
  }
  if (bytes.length > limit) throw tooLarge(limit);
  return bytes;
}

function tooLarge(limit: number): WebhookRejection {
  return new WebhookRejection(
    'body-too-large',
    `The body is over the limit of ${limit} bytes. If the sender is genuine, raise the source's bodyLimit.`,
  );
}
