/** Where requests may go, and how they get there. */
export interface NetworkOptions {
  /** Allows `http:` URLs. Default `false`. */
  allowHttp?: boolean;
  /** CIDR ranges to allow beside public addresses, such as `['10.2.0.0/16']`. */
  allowNetworks?: readonly string[];
  /** URL of an HTTP proxy to send through. Proxy variables in the environment are not read. */
  proxy?: string;
  /** PEM material: `ca` is trusted beside all that the process trusts; `cert` and `key` are the client certificate. */
  tls?: {
    ca?: string | Buffer | readonly (string | Buffer)[];
    cert?: string | Buffer;
    key?: string | Buffer;
    passphrase?: string;
  };
}

export type DeliveryErrorCode = 'dns' | 'tls' | 'refused' | 'reset' | 'timeout' | 'blocked-address' | 'network';

export interface OutgoingRequest {
  readonly url: URL;
  readonly headers: Record<string, string>;
  readonly body: Buffer;
  /** For lookup, connection, request and reply together. A wait for a free socket does not count. */
  readonly timeoutMs: number;
}

export type Answer =
  | {
      readonly statusCode: number;
      /** The first 1,024 bytes of the reply, as text. */
      readonly excerpt: string;
      /** From `Retry-After`, when it holds seconds or a date. Not capped. */
      readonly retryAfterMs?: number;
    }
  | { readonly errorCode: DeliveryErrorCode; /** Written for the endpoint's owner. */ readonly error: string };
