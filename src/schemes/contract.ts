/** What the rest of the module knows about schemes. */

/** Lower-case names. A repeated header arrives joined with `, `. */
export type WebhookHeaders = Readonly<Record<string, string | undefined>>;

/** A request as the provider sent it. */
export interface SignedRequest {
  /** Upper case. */
  readonly method: string;
  /** The source's `publicUrl`, if it has one, followed by the path and query exactly as received. */
  readonly url: string;
  readonly headers: WebhookHeaders;
  /** The received bytes, inflated if they were compressed. */
  readonly body: Buffer;
}

/** An HTTP answer. A Buffer is sent as it is, another object as JSON, and a string as plain text unless `headers` name a content type. */
export interface WebhookReply {
  readonly status: number;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string | object;
}

export interface SchemeEvent {
  /** Absent when the scheme finds none: the source's `eventId` must then give one, or the answer is 400. */
  readonly id?: string;
  /** Tells apart two events that the provider gives one id. It joins the dedupe key, unless the source has `eventId`. */
  readonly scope?: string;
  /** Absent when the scheme finds none. */
  readonly type?: string;
  readonly payload: unknown;
  /** True when `payload` is exactly `parseBody(request)`, so that storing the bytes is enough. */
  readonly wholeBody?: boolean;
}

/** What a verified request holds: a handshake to answer, or events to store and the answer to give afterwards. */
export type RequestContent =
  | { readonly handshake: WebhookReply }
  | { readonly events: readonly SchemeEvent[]; readonly acknowledgement: WebhookReply };

/** Some handshakes carry no signature, so no route or handler may see a request before `read` has ruled that out. */
export interface VerifiedRequest {
  /** The source's own secrets, as this request was checked against them. None may be stored. */
  readonly secrets: readonly string[];
  /** Parses the body. Throws a `WebhookRejection`: 400 when it cannot be read, 401 when it cannot be decrypted. */
  read(): RequestContent;
}

export interface VerificationClock {
  readonly nowMs: number;
  /** The replay window in both directions, or `false` for none. */
  readonly toleranceMs: number | false;
}

/** A scheme with its key material parsed. */
export interface Verifier {
  /** Throws a `WebhookRejection`, and nothing else, whatever the request holds. */
  verify(request: SignedRequest, clock: VerificationClock): VerifiedRequest;
}

/** Where a provider puts credentials. They are never stored or shown. */
export interface SchemeCredentials {
  /** Header names. */
  readonly headers?: readonly string[];
  /** Names of query parameters. */
  readonly query?: readonly string[];
  /** Dotted paths in an event's payload. A path that meets a list goes on in each of its items. */
  readonly fields?: readonly string[];
}

/** A scheme with the options of one source applied. */
export interface BoundScheme {
  readonly name: string;
  readonly methods: readonly ('POST' | 'GET')[];
  /** The default limit in bytes. */
  readonly bodyLimit: number;
  /** The default replay window: milliseconds, none, or the source's retention period. */
  readonly tolerance: number | false | 'retention';
  /** Whether the source needs `publicUrl`. */
  readonly signsUrl: boolean;
  /** Every source option that belongs to this scheme, key material included. */
  readonly optionNames: readonly string[];
  readonly credentials: SchemeCredentials;
  /** Whether a type is `name.action`, so that a handler for the name alone takes every action. */
  readonly hasActions: boolean;
  /** The answer to a refused request. It never says why a signature failed. */
  refusal(status: number): WebhookReply;
  /** Throws a `WebhookRejection` when the headers alone show that verification will fail. Needs no keys. */
  checkHeaders(request: Omit<SignedRequest, 'body'>, clock: VerificationClock): void;
  /**
   * Parses key material: the source's options, or those merged with what `resolve` gave.
   * Throws a `WebhookConfigError` that names the option and never shows its value.
   */
  verifier(keys: Readonly<Record<string, unknown>>): Verifier;
}
