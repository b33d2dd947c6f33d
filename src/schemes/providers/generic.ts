import {
  type HeaderFormat,
  type HmacRecipe,
  type SignatureEncoding,
  hmacSigning,
  listHeader,
  plainHeader,
} from '../hmac.js';
import { eventInBody } from '../payload.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';
import type { SchemeSettings } from '../settings.js';

const ALGORITHMS = ['sha256', 'sha1', 'sha384', 'sha512'] as const;

interface GenericOptions {
  secret?: WebhookSecret;
  /** By default `x-signature`. */
  header?: string;
  /** By default `sha256`. */
  algorithm?: (typeof ALGORITHMS)[number];
  /** By default `hex`. */
  encoding?: SignatureEncoding;
}

export interface HmacOptions extends GenericOptions {
  scheme: 'hmac';
  /** What stands before the signature, such as `sha256=`. By default nothing. */
  prefix?: string;
}

export interface HmacTimestampedOptions extends GenericOptions {
  scheme: 'hmac-timestamped';
  /** What stands before each signature. By default `v1=`. */
  prefix?: string;
}

export function plainHmac(settings: SchemeSettings): WebhookScheme {
  return generic('hmac', settings, (header, prefix) => plainHeader(header, { prefix }));
}

export function timestampedHmac(settings: SchemeSettings): WebhookScheme {
  return generic(
    'hmac-timestamped',
    settings,
    (header, prefix = 'v1=') =>
      listHeader(header, {
        separator: ',',
        timePrefix: 't=',
        signaturePrefix: prefix.includes('=') ? prefix : `${prefix}=`,
      }),
    ({ body }, timestamp) => [`${timestamp}.`, body],
  );
}

function generic(
  name: string,
  settings: SchemeSettings,
  formatOf: (header: string, prefix: string | undefined) => HeaderFormat,
  content?: HmacRecipe['content'],
): WebhookScheme {
  const header = settings.optional('header')?.toLowerCase() ?? 'x-signature';
  if (!/^[\w!#$%&'*+.^`|~-]+$/.test(header)) settings.fail('header', 'must be a header name, such as x-signature');
  const algorithm = settings.choice('algorithm', ALGORITHMS);
  const encoding = settings.choice('encoding', ['hex', 'base64', 'base64url']);
  const format = formatOf(header, settings.optional('prefix'));
  return {
    name,
    optionNames: ['secret', 'header', 'algorithm', 'encoding', 'prefix'],
    ...hmacSigning({
      format: encoding === 'base64url' ? withoutPadding(format) : format,
      algorithm,
      encoding,
      content,
    }),
    ...eventInBody('id', 'type'),
    mismatchHint: () =>
      `Check the secret, and that the sender uses algorithm ${algorithm} and encoding ${encoding}, and no other prefix.`,
  };
}

/** Python, Go and Java pad base64url, and Node does not. */
function withoutPadding(format: HeaderFormat): HeaderFormat {
  return {
    ...format,
    parse(request) {
      const { signatures, timestamp } = format.parse(request);
      return { signatures: signatures.map((signature) => signature.replace(/==?$/, '')), timestamp };
    },
  };
}
