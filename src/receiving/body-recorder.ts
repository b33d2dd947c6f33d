import type { IncomingMessage, ServerResponse } from 'node:http';
import { bytesOf, Chunks, SMALL_BYTES } from './chunks.js';

const BUDGET_BYTES = 64 * 1024 * 1024;
const RECORDING = Symbol('hookline.recording');

/** What others have read of a body so far. */
export interface Recording {
  readonly chunks: Chunks;
  /** `lost` when it was given up to save memory. */
  state: 'running' | 'stopped' | 'lost';
  /** The request's own `emit`. */
  readonly emit: (...parameters: unknown[]) => boolean;
  keep(chunk: Buffer): void;
  end(state: 'stopped' | 'lost'): void;
}

type RecordedRequest = IncomingMessage & { [RECORDING]?: Recording };

/**
 * Keeps the bytes that the app's own middleware reads, for a request that only later turns out to be a webhook.
 * It never reads by itself, so the stream behaves as it would without it.
 */
export class BodyRecorder {
  private total = 0;
  /** The recordings that count against the budget. The one that has been silent for longest comes first. */
  private readonly large = new Set<Recording>();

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
      this.large.delete(recording);
    };
    const keep = (chunk: Buffer): void => {
      chunks.add(chunk);
      if (chunks.size > this.limit) return end('lost');
      if (chunks.size <= SMALL_BYTES || !response) return;
      if (response.closed || this.isOrdinary(request)) return end('lost');
      if (counted === 0) response.once('close', () => end('lost'));
      counted += chunk.length;
      this.total += chunk.length;
      this.large.delete(recording);
      this.large.add(recording);
      this.makeRoom();
    };

    const recording: Recording = { chunks, state: 'running', end, keep, emit: request.emit as Recording['emit'] };
    request[RECORDING] = recording;
    // A 'data' listener would start the stream, and the bytes would be gone before a parser listens.
    request.emit = emitAndRecord;
  }

  /** Senders who stall must not keep the room from one who is sending. */
  private makeRoom(): void {
    for (const recording of this.large) {
      if (this.total <= Math.max(BUDGET_BYTES, this.limit)) return;
      recording.end('lost');
    }
  }
}

/** One function for all requests: V8 keeps an object that has a method of its own alive for longer. */
function emitAndRecord(this: RecordedRequest, ...parameters: unknown[]): boolean {
  const recording = this[RECORDING]!;
  if (parameters[0] === 'data' && recording.state === 'running')
    recording.keep(bytesOf(parameters[1] as Buffer | string, this.readableEncoding));
  return recording.emit.apply(this, parameters);
}

/** Ends a request's recording, if it has one, and gives it. */
export function takeRecording(request: RecordedRequest): Recording | undefined {
  request[RECORDING]?.end('stopped');
  return request[RECORDING];
}
