import { createHmac, timingSafeEqual } from 'node:crypto';
import type { WebhookHeaders } from './contract.js';
import { headerText } from './header-text.js';
import { WebhookRejection } from './rejection.js';
import { type RequestHead, type SchemeRequest, parseTimestamp, singleHeader } from './request.js';
import type { SigningDetails, WebhookScheme } from './scheme.js';

export const MAX_SIGNATURES = 32;

export type SignatureEncoding = 'hex' | 'base64' | 'base64url';
export type SignedContent = readonly (string | Buffer)[];

/** Compares in constant time. An absent or empty value equals nothing, and a raw header equals the text that it spells. */
export function safeEqual(given: string | null | undefined, expected: string): boolean {
  if (typeof given !== 'string' || given === '') return false;
  const actual = Buffer.from(headerText(given));
  const wanted = Buffer.from(headerText(expected));
  const sameLength = actual.length === wanted.length;
  return timingSafeEqual(sameLength ? actual : wanted, wanted) && sameLength;
}

export function hmac(
  algorithm: string,
  key: string | Buffer,
  content: SignedContent,
  encoding: SignatureEncoding,
): string {
  const mac = createHmac(algorithm, key);
  for (const part of content) mac.update(part);
  return mac.digest(encoding);
}

export function limitSignatures(signatures: readonly string[], header: string, limit = MAX_SIGNATURES): void {
  if (signatures.length <= limit) return;
  throw new WebhookRejection('malformed-signature', `The ${header} header holds more than ${limit} signatures.`);
}

/** Where a provider puts its signatures and its timestamp. */
export interface HeaderFormat {
  /** Milliseconds to a unit of the timestamp. Absent when there is no timestamp. */
  readonly unitMs?: number;
  parse(request: RequestHead): { readonly signatures: readonly string[]; readonly timestamp: string };
  write(signature: string, timestamp: string): WebhookHeaders;
}

/** One signature in a header of its own, and perhaps a timestamp in another. */
export function plainHeader(
  name: string,
  options: { prefix?: string; timestampHeader?: string; unitMs?: number } = {},
): HeaderFormat {
  const { prefix = '', timestampHeader, unitMs = 1000 } = options;
  return {
    unitMs: timestampHeader ? unitMs : undefined,
    parse: (request) => ({
      signatures: [withoutPrefix(singleHeader(request, name), prefix, name)],
      timestamp: timestampHeader ? request.header(timestampHeader) : '',
    }),
    write: (signature, timestamp) => ({
      [name]: prefix + signature,
      ...(timestampHeader && { [timestampHeader]: timestamp }),
    }),
  };
}

function withoutPrefix(value: string, prefix: string, header: string): string {
  if (value.startsWith(prefix)) return value.slice(prefix.length);
  throw new WebhookRejection('malformed-signature', `The ${header} header does not start with "${prefix}".`);
}

/** A header such as `t=…,v1=…,v1=…`. Unknown entries are skipped, and a comma always parts two entries. */
export function listHeader(
  name: string,
  options: { separator: ',' | ';'; timePrefix: string; signaturePrefix: string },
): HeaderFormat {
  const { separator, timePrefix, signaturePrefix } = options;
  const borders = new RegExp(`[,${separator}]`);
  const malformed = (): WebhookRejection =>
    new WebhookRejection(
      'malformed-signature',
      `The ${name} header is not of the form "${timePrefix}…${separator}${signaturePrefix}…".`,
    );
  return {
    unitMs: 1000,
    parse(request) {
      const signatures: string[] = [];
      const timestamps: string[] = [];
      for (const part of request.header(name).split(borders)) {
        const entry = part.trim();
        if (entry.startsWith(timePrefix)) timestamps.push(entry.slice(timePrefix.length));
        else if (entry.startsWith(signaturePrefix)) signatures.push(entry.slice(signaturePrefix.length));
        // After a space, anything but an entry comes from a second copy of the header.
        else if (entry !== part && !entry.includes('=')) throw malformed();
      }
      if (timestamps.length !== 1 || signatures.length === 0) throw malformed();
      limitSignatures(signatures, name);
      return { signatures, timestamp: timestamps[0]! };
    },
    write: (signature, timestamp) => ({ [name]: timePrefix + timestamp + separator + signaturePrefix + signature }),
  };
}

/** The part of a scheme that follows from its header format. */
export function headerChecks(format: HeaderFormat): Pick<WebhookScheme, 'signedAt' | 'checkHeaders'> {
  const { unitMs } = format;
  if (unitMs === undefined) return { checkHeaders: (request) => void format.parse(request) };
  return { signedAt: (request) => parseTimestamp(format.parse(request).timestamp, unitMs) };
}

export function timestampFor(format: HeaderFormat, { timestampMs }: SigningDetails): string {
  return String(Math.floor(timestampMs / (format.unitMs ?? 1000)));
}

export interface HmacRecipe {
  readonly format: HeaderFormat;
  /** By default SHA-256. */
  readonly algorithm?: string;
  /** By default hex. */
  readonly encoding?: SignatureEncoding;
  /** By default the body. */
  content?(request: SchemeRequest, timestamp: string): SignedContent;
  /** The unsigned headers that `signWebhook` adds. */
  describe?(details: SigningDetails): WebhookHeaders;
}

export type HmacSigning = Required<Pick<WebhookScheme, 'verify' | 'sign'>> &
  Pick<WebhookScheme, 'signedAt' | 'checkHeaders'>;

/** Verifying and signing with an HMAC whose key is the secret's text. */
export function hmacSigning(recipe: HmacRecipe): HmacSigning {
  const { format, algorithm = 'sha256', encoding = 'hex', content = ({ body }) => [body], describe } = recipe;
  return {
    ...headerChecks(format),
    verify(request, secrets) {
      const { signatures, timestamp } = format.parse(request);
      const signed = content(request, timestamp);
      for (const secret of secrets) {
        const expected = hmac(algorithm, secret, signed, encoding);
        for (const signature of signatures) {
          if (safeEqual(encoding === 'hex' ? signature.toLowerCase() : signature, expected)) return true;
        }
      }
      return false;
    },
    sign(request, settings, details) {
      const timestamp = timestampFor(format, details);
      const signature = hmac(algorithm, settings.first('secret'), content(request, timestamp), encoding);
      return { headers: { ...describe?.(details), ...format.write(signature, timestamp) } };
    },
  };
}
