/** Bodies up to this size, and the first part of larger ones, are outside every memory budget. */
export const SMALL_BYTES = 128 * 1024;
const JOIN_EVERY = 256;

/** The pieces of a body. They are joined now and then, because a piece of one byte costs a hundred in memory. */
export class Chunks {
  size = 0;
  private joined: Buffer[] = [];
  private recent: Buffer[] = [];

  add(chunk: Buffer): void {
    this.size += chunk.length;
    if (this.recent.push(chunk) === JOIN_EVERY) this.joined.push(Buffer.concat(this.recent.splice(0)));
  }

  /** Gives the bytes, and lets go of the pieces. */
  drain(): Buffer {
    const pieces = this.joined.length === 0 ? this.recent : [...this.joined, ...this.recent];
    this.clear();
    return pieces.length === 1 ? pieces[0]! : Buffer.concat(pieces);
  }

  clear(): void {
    this.joined = [];
    this.recent = [];
  }
}

/** A stream gives text once somebody has set its encoding. */
export function bytesOf(chunk: Buffer | string, encoding: BufferEncoding | null): Buffer {
  return typeof chunk === 'string' ? Buffer.from(chunk, encoding ?? 'utf8') : chunk;
}
