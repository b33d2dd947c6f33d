import { messageOf } from '../common/errors.js';
import { compressionsIn, inflate } from '../receiving/content-encoding.js';
import type { SignedRequest } from '../schemes/index.js';
import { quote } from '../schemes/rejection.js';
import { CommandError } from './command.js';

const REQUEST_LINE = /^([a-z]+)[ \t]+(\S+)(?:[ \t]+HTTP\/[\d.]+)?[ \t]*$/i;
const HEADER_LINE = /^([\w!#$%&'*+.^`|~-]+)[ \t]*:[ \t]*(.*[^ \t])?[ \t]*$/;
const INFLATED_LIMIT = 64 * 1024 * 1024;

/** `Name: value` lines as lower-case headers. Repeats are joined as a server joins them. */
export function parseHeaders(lines: readonly string[]): Record<string, string> {
  const headers = new Map<string, string>();
  for (const line of lines) {
    const [, given, value = ''] = HEADER_LINE.exec(line) ?? [];
    // Only the start is shown, since the rest may be a token.
    if (given === undefined)
      throw new CommandError(`The header that starts ${quote(line.slice(0, 12))} is not "Name: value".`);
    const name = given.toLowerCase();
    headers.set(name, headers.has(name) ? `${headers.get(name)}, ${value}` : value);
  }
  return Object.fromEntries(headers);
}

/** A request as it is written on the wire, with either kind of line end. */
export function parseRequest(bytes: Buffer): SignedRequest {
  // One character to a byte, so that the body comes out exactly as it went in.
  const text = bytes.toString('latin1').replace(/^(?:\xef\xbb\xbf)?\s*/, '');
  const gap = /\r?\n\r?\n|\r?\n$|$/.exec(text)!;
  const [first = '', ...lines] = text.slice(0, gap.index).split(/\r?\n/);
  const [, method, target] = REQUEST_LINE.exec(first) ?? [];
  if (method === undefined || target === undefined) {
    throw new CommandError(
      'The file does not start with a line such as "POST /webhooks HTTP/1.1". Save the request as UTF-8, ' +
        'or give a bare body with --body and its headers with --header.',
    );
  }
  const headers = parseHeaders(lines);
  const body = framedBody(text.slice(gap.index + gap[0].length), headers);
  const origin = target.startsWith('/') && headers.host ? `https://${headers.host}` : '';
  return { method: method.toUpperCase(), url: origin + target, headers, body: Buffer.from(body, 'latin1') };
}

function framedBody(rest: string, headers: Record<string, string>): string {
  if (/chunked/i.test(headers['transfer-encoding'] ?? '') && /^[\da-f]+\r?\n/i.test(rest)) return joinChunks(rest);
  const length = Number(headers['content-length']);
  // Line breaks past the stated length were added when the file was saved. Half of a CRLF would hide what happened.
  const endsThere =
    length <= rest.length && rest.slice(length).trim() === '' && rest.slice(length - 1, length + 1) !== '\r\n';
  return endsThere ? rest.slice(0, length) : rest;
}

function joinChunks(text: string): string {
  const size = /\s*([\da-f]+)\r?\n/iy;
  let body = '';
  for (let match = size.exec(text); match; match = size.exec(text)) {
    body += text.slice(size.lastIndex, (size.lastIndex += parseInt(match[1]!, 16)));
  }
  return body;
}

/** The module verifies the inflated bytes, and so do the commands. */
export async function inflated(request: SignedRequest): Promise<SignedRequest> {
  let body: Buffer | undefined;
  try {
    body = await inflate(request.body, compressionsIn(request.headers['content-encoding']), INFLATED_LIMIT);
  } catch (error) {
    throw new CommandError(`${messageOf(error)} Check its Content-Encoding.`);
  }
  if (!body) throw new CommandError(`The body inflates to more than ${INFLATED_LIMIT} bytes.`);
  return { ...request, body };
}

export function formatRequest(url: URL, headers: Record<string, string>, body: Buffer): Buffer {
  const lines = Object.entries({ host: url.host, ...headers, 'content-length': body.length }).map(
    ([name, value]) => `${name}: ${value}\r\n`,
  );
  return Buffer.concat([Buffer.from(`POST ${url.href} HTTP/1.1\r\n${lines.join('')}\r\n`, 'latin1'), body]);
}
