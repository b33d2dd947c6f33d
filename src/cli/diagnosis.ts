import { SCHEME_NAMES, type SignedRequest, bindScheme } from '../schemes/index.js';
import type { SourceOptions } from './source-flags.js';

type Edit = readonly [finding: string, edit: (text: string) => string];

const BODY_EDITS: readonly Edit[] = [
  ['without the white space at its end', (body) => body.replace(/[ \t\r\n]{1,64}$/, '')],
  ['without its last line break', (body) => body.replace(/\r?\n$/, '')],
  ['with a line break at its end', (body) => `${body}\n`],
  ['with CRLF at its end', (body) => `${body.replace(/\r?\n$/, '')}\r\n`],
  ['with LF line ends', (body) => body.replaceAll('\r\n', '\n')],
  ['with CRLF line ends', (body) => body.replace(/\r?\n/g, '\r\n')],
  ['without the spaces at its line ends', (body) => body.replace(/[ \t]{1,64}$/gm, '')],
  ['without its byte order mark', (body) => body.replace(/^\xef\xbb\xbf/, '')],
  ['as compact JSON', (body) => JSON.stringify(JSON.parse(body))],
  ['as JSON indented by two spaces', (body) => JSON.stringify(JSON.parse(body), null, 2)],
];

const SECRET_EDITS: readonly Edit[] = [
  ['without the spaces or quotes around it', (secret) => secret.trim().replace(/^(["'])(.*)\1$/, '$2')],
  ['with whsec_ before it', (secret) => `whsec_${secret}`],
  ['as text: encode it in base64', (secret) => Buffer.from(secret).toString('base64')],
];

const URL_EDITS: readonly Edit[] = [
  ['with https', (url) => url.replace(/^http:/, 'https:')],
  ['with http', (url) => url.replace(/^https:/, 'http:')],
  ['without its trailing slash', (url) => url.replace(/^([^?]*)\/(\?|$)/, '$1$2')],
  ['with a trailing slash', (url) => url.replace(/\?|$/, '/$&')],
];

/** Whether the signature holds, whatever the time. */
export function signatureHolds(options: SourceOptions, request: SignedRequest): boolean {
  try {
    bindScheme(options, 'source').verifier(options).verify(request, { nowMs: 0, toleranceMs: false });
    return true;
  } catch {
    return false;
  }
}

/** Tries the usual mistakes one at a time, and names the first whose undoing makes the signature hold. */
export function findMistake(options: SourceOptions, request: SignedRequest): string | undefined {
  const body = firstThatWorks(BODY_EDITS, request.body.toString('latin1'), (text) =>
    signatureHolds(options, { ...request, body: Buffer.from(text, 'latin1') }),
  );
  if (body) return `The signature matches the body ${body}: something changed the bytes after they were signed.`;

  for (const given of [options.secret ?? []].flat()) {
    const secret = firstThatWorks(SECRET_EDITS, String(given), (text) =>
      signatureHolds({ ...options, secret: text }, request),
    );
    if (secret) return `The signature matches the secret ${secret}.`;
  }

  const url = firstThatWorks(URL_EDITS, request.url, (text) => signatureHolds(options, { ...request, url: text }));
  if (url) return `The signature matches the URL ${url}.`;

  const scheme = SCHEME_NAMES.find((name) => signatureHolds({ ...options, scheme: name }, request));
  if (scheme) return `The request verifies with --scheme ${scheme}.`;

  for (const algorithm of ['sha256', 'sha1', 'sha384', 'sha512']) {
    const encoding = ['hex', 'base64', 'base64url'].find((name) =>
      signatureHolds({ ...options, algorithm, encoding: name }, request),
    );
    if (encoding) return `The request verifies with --algorithm ${algorithm} --encoding ${encoding}.`;
  }
  return undefined;
}

function firstThatWorks(edits: readonly Edit[], text: string, works: (edited: string) => boolean): string | undefined {
  return edits.find(([, edit]) => {
    try {
      const edited = edit(text);
      return edited !== text && works(edited);
    } catch {
      // The text is not JSON, so this edit does not apply.
      return false;
    }
  })?.[0];
}
