import type { KeyObject } from 'node:crypto';
import type { RequestContent, SchemeCredentials, SchemeEvent, WebhookHeaders, WebhookReply } from './contract.js';
import type { RequestHead, SchemeRequest } from './request.js';
import type { SchemeSettings } from './settings.js';

/** A secret, or a list of which any may match. `undefined` compiles, and fails at start-up. */
export type WebhookSecret = string | undefined | readonly (string | undefined)[];

/** What the caller of `signWebhook` asked for. */
export interface SigningDetails {
  readonly id?: string | undefined;
  readonly type?: string | undefined;
  readonly timestampMs: number;
  readonly privateKey?: string | KeyObject | undefined;
}

/** What signing adds to a request or replaces in it. */
export interface SignedParts {
  readonly headers?: WebhookHeaders;
  readonly body?: string;
  readonly url?: string;
}

/**
 * How one provider signs and shapes its requests. Every method is synchronous.
 * A throw refuses the request: with 400 from `read`, and with 401 from the others.
 */
export interface WebhookScheme<Keys = readonly string[]> {
  readonly name: string;
  /** Only `true` admits the request. Without a `keys` method, `keys` is the source's `secret` as a list. */
  verify(request: SchemeRequest, keys: Keys): boolean;
  /**
   * The signed time in a header, in milliseconds, or `null` if this request rightly has none.
   * The module enforces the window, before it reads the body.
   */
  signedAt?(request: RequestHead): number | null;
  /** The same for a time that is only known once the request is verified. */
  verifiedAt?(request: SchemeRequest, keys: Keys): number | null;
  /** The events of a verified request, or a handshake. By default one event with the body's `id` and `type`. */
  read?(request: SchemeRequest, keys: Keys): SchemeEvent | readonly SchemeEvent[] | RequestContent;
  /** Throws if the headers alone rule the request out, so that its body is never read. */
  checkHeaders?(request: RequestHead): void;
  /** Parses key material, at start-up or after each `resolve`. */
  keys?(settings: SchemeSettings): Keys;
  /** A handshake that the provider sends without a signature. */
  readonly unsignedHandshake?: {
    isPossible(request: RequestHead): boolean;
    /** `undefined` passes the request on to `verify`. */
    answer(request: SchemeRequest, keys: Keys): WebhookReply | undefined;
  };
  /** What to check after a mismatch. It goes to the log, so it must hold no secret. */
  mismatchHint?(request: SchemeRequest, keys: Keys): string;
  /** The answer once the events are stored. By default an empty 200. */
  readonly acknowledgement?: WebhookReply;
  /** The body of a refusal, for a provider that expects its own form. */
  refusalBody?(message: string): string | object;
  /** The source options that the scheme reads. By default `secret`. */
  readonly optionNames?: readonly string[];
  /** Parts of a request that must never be stored. Whatever equals one of the source's secrets is removed anyway. */
  readonly credentials?: SchemeCredentials;
  /** Says that a type is `name.action`. A handler for the name alone then takes every action. */
  readonly hasActions?: boolean;
  /** By default `POST`. */
  readonly methods?: readonly ('POST' | 'GET')[];
  /** In bytes. By default 5 MiB. */
  readonly bodyLimit?: number;
  /** The default window. Five minutes if the scheme has a signed time. */
  readonly tolerance?: number | false | 'retention';
  /** Makes `publicUrl` a required option. */
  readonly signsUrl?: boolean;
  /** For `signWebhook`: puts the id and type into a payload. `URLSearchParams` are sent as a form. */
  compose?(payload: unknown, details: SigningDetails): unknown;
  /** For `signWebhook`: signs as the provider does. */
  sign?(request: SchemeRequest, settings: SchemeSettings, details: SigningDetails): SignedParts;
}

export const KIB = 1024;
export const MIB = 1024 * KIB;
