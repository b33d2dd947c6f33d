const STATUS_BY_REASON = {
  'missing-header': 401,
  'malformed-signature': 401,
  'stale-timestamp': 401,
  'signature-mismatch': 401,
  'unknown-sender': 401,
  'unreadable-body': 400,
  'missing-id': 400,
  'body-timeout': 408,
  'body-too-large': 413,
  'body-consumed': 500,
  unavailable: 503,
} as const;

export type RejectionReason = keyof typeof STATUS_BY_REASON;

/** Why a request was refused. The message is for the app's log and must hold no secret. */
export class WebhookRejection extends Error {
  override name = 'WebhookRejection';
  readonly reason: RejectionReason;
  readonly status: number;

  constructor(reason: RejectionReason, message: string) {
    // A flood of forgeries should not pay for stack traces that nobody reads.
    const depth = Error.stackTraceLimit;
    Error.stackTraceLimit = 0;
    super(message);
    Error.stackTraceLimit = depth;
    this.reason = reason;
    this.status = STATUS_BY_REASON[reason];
  }
}

/** A sender's text, made fit for a log line. */
export function quote(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}
