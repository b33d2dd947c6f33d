import { parseRetryAfter } from './retry-after.js';

/** Cookies and security policies can exceed Node's 16 KiB. */
export const REPLY_HEADER_BYTES = 65_536;

const STATUS_LINE = /^HTTP\/\d(?:\.\d)? +([1-9]\d\d)\s/;
const UNFINISHED_STATUS_LINE = /^(H?|HTT?P?|HTTP\/[\d. ]{0,16})$/;
const LEADING_LINE_ENDS = /^[\r\n]+/;
const END_OF_HEADERS = /\n\r?\n/;
const RETRY_AFTER_OR_END = /\nretry-after:(.*)\r?\n|\n\r?\n/i;
const SWITCHING_PROTOCOLS = 101;

/**
 * Reads one reply's status before undici parses it. undici gives no status unless every header is well formed, but an
 * endpoint that has said 200 has the event, whatever follows.
 *
 * It also removes interim (1xx) replies. Some servers answer every POST with "100 Continue" first, which a client must
 * skip (RFC 9110, 15.2), and undici hangs up on it.
 */
export class ReplyReader {
  /** Whether the endpoint has sent anything. */
  started = false;
  private state: 'status' | 'interim' | 'final' = 'status';
  /** The start of the final reply. Until that comes, the bytes that cannot be judged yet. */
  private text = '';

  constructor(private readonly onStatus: (statusCode: number) => void) {}

  get retryAfterMs(): number | undefined {
    const value = RETRY_AFTER_OR_END.exec(this.text)?.[1];
    return value === undefined ? undefined : parseRetryAfter(value, Date.now());
  }

  /** Takes the next bytes from the socket, and gives those that undici should parse. */
  read(chunk: Buffer): Buffer | undefined {
    this.started = true;
    if (this.text.length < REPLY_HEADER_BYTES) this.text += chunk.toString('latin1');
    if (this.state === 'final') return chunk;
    const isWhole = this.text.length === chunk.length;
    if (!this.findFinalReply()) return undefined;
    return isWhole ? chunk.subarray(chunk.length - this.text.length) : Buffer.from(this.text, 'latin1');
  }

  private findFinalReply(): boolean {
    while (this.state !== 'final') {
      if (this.state === 'interim' && !this.skipInterimReply()) return false;
      this.text = this.text.replace(LEADING_LINE_ENDS, '');
      const statusCode = Number(STATUS_LINE.exec(this.text)?.[1]);
      if (!statusCode && UNFINISHED_STATUS_LINE.test(this.text)) return false;
      // What is not HTTP at all counts as final too: undici says what is wrong with it.
      this.state = statusCode < 200 && statusCode !== SWITCHING_PROTOCOLS ? 'interim' : 'final';
      if (statusCode && this.state === 'final') this.onStatus(statusCode);
    }
    return true;
  }

  private skipInterimReply(): boolean {
    const end = END_OF_HEADERS.exec(this.text);
    // The blank line may have begun in the last two bytes.
    this.text = this.text.slice(end ? end.index + end[0].length : -2);
    if (end) this.state = 'status';
    return end !== null;
  }
}
