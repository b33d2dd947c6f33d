import type { IncomingMessage, ServerResponse } from 'node:http';
import { bytesOf, Chunks, SMALL_BYTES } from './chunks.js';

const BUDGET_BYTES = 64 * 1024 * 1024;
const RECORDING = Symbol('hookline.recording');

/** What others have read of a body so far. */
export interface Recording {
  readonly chunks: Chunks;
  /** `lost` when it was given up to save memory. */
  state: 'running' | 'stopped' | 'lost';
  stop(): void;
}

type RecordedRequest = IncomingMessage & { [RECORDING]?: Recording };

/**
 * Keeps the bytes that the app's own middleware reads, for a request that only later turns out to be a webhook.
 * It never reads by itself, so the stream behaves as it would without it.
 */
export class BodyRecorder {
  private total = 0;

  /** Nothing over `limit` is kept, and no large body of a request that `isOrdinary`. */
  constructor(
    private readonly limit: number,
    private readonly isOrdinary: (request: IncomingMessage) => boolean = () => false,
  ) {}

  /** Without a `response`, the request is known to be a webhook, and is kept whatever others hold. */
  watch(request: RecordedRequest, response?: ServerResponse): void {
    if (request[RECORDING] || request.readableDidRead) return;
    const chunks = new Chunks();
    let counted = 0;
    const end = (state: Recording['state']): void => {
      if (recording.state !== 'running') return;
      recording.state = state;
      if (state === 'lost') chunks.clear();
      this.total -= counted;
    };
    const recording: Recording = { chunks, state: 'running', stop: () => end('stopped') };
    const keep = (chunk: Buffer): void => {
      chunks.add(chunk);
      if (chunks.size > this.limit) return end('lost');
      if (chunks.size <= SMALL_BYTES || !response) return;
      if (counted === 0) response.once('close', () => end('lost'));
      counted += chunk.length;
      this.total += chunk.length;
      if (this.total > Math.max(BUDGET_BYTES, this.limit) || response.closed || this.isOrdinary(request)) end('lost');
    };

    // A 'data' listener would start the stream, and the bytes would be gone before a parser listens.
    const emit = request.emit as (...parameters: unknown[]) => boolean;
    request.emit = function (this: IncomingMessage, ...parameters: unknown[]): boolean {
      if (parameters[0] === 'data' && recording.state === 'running')
        keep(bytesOf(parameters[1] as Buffer | string, request.readableEncoding));
      return emit.apply(this, parameters);
    };
    request[RECORDING] = recording;
  }
}

/** Ends a request's recording, if it has one, and gives it. */
export function takeRecording(request: RecordedRequest): Recording | undefined {
  request[RECORDING]?.stop();
  return request[RECORDING];
}
