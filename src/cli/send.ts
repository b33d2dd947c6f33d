import { errors, request } from 'undici';
import { messageOf } from '../common/errors.js';
import { headerBytes, headerText } from '../schemes/header-text.js';
import { parseJson } from '../schemes/json.js';
import { FORM_TEXT, type SignedWebhook, signRequest } from '../schemes/signing.js';
import {
  type Command,
  CommandError,
  EXIT,
  type ExitCode,
  type Terminal,
  parseFlags,
  print,
  readInput,
  textOf,
  timeFlag,
} from './command.js';
import { formatRequest, parseHeaders } from './http-message.js';
import { SOURCE_FLAGS, SOURCE_HELP, isHttpUrl, namingFlags, publicUrlOf, sourceOptions } from './source-flags.js';

const TIMEOUT_MS = 30_000;
const SHOWN_REPLY = 2_000;
const HEADER_FAULTS = [errors.InvalidArgumentError, errors.NotSupportedError, errors.RequestContentLengthMismatchError];

const FLAGS = {
  ...SOURCE_FLAGS,
  url: { type: 'string' },
  id: { type: 'string' },
  type: { type: 'string' },
  timestamp: { type: 'string' },
  header: { type: 'string', short: 'H', multiple: true },
  'dry-run': { type: 'boolean' },
} as const;

export const command: Command = {
  help: `Usage: hookline send <file> --scheme <name> --url <url> [options]

Signs a JSON or form file (- for standard input) as the provider would, and posts it. Exits with 0 on a 2xx answer.

  --url <url>                Where to post it
  --id <id>, --type <type>   Put where the provider puts them
  --timestamp <time>         Unix seconds or an ISO date. By default now
  -H, --header <name: value> One more header. With a content-type, the file is sent as it is
  --dry-run                  Print the request and send nothing. hookline verify reads this form

${SOURCE_HELP}`,

  async run(args, terminal) {
    const { flags, operands } = parseFlags(args, FLAGS, 1);
    const [file] = operands;
    if (file === undefined) throw new CommandError('Name a payload file, or - for standard input.');
    const url = httpUrl(flags.url);
    const { privateKey, ...options } = await sourceOptions(flags, terminal);
    const headers = parseHeaders(flags.header ?? []);
    const bytes = await readInput(file, terminal);
    const payload = headers['content-type'] ? bytes : payloadOf(file, bytes);
    // A form goes without the file's line break, which would become part of its last value.
    const isForm = typeof payload === 'string';
    const input = {
      payload,
      id: flags.id,
      type: flags.type,
      timestamp: new Date(timeFlag('timestamp', flags.timestamp)),
      url: publicUrlOf(url.href, options),
      privateKey: [privateKey].flat()[0] as string | undefined,
      headers,
    };
    const signed = namingFlags((label) => signRequest(options, label, input, isForm ? undefined : bytes));
    const sentHeaders = inUtf8(signed.headers);
    if (isForm || payload === bytes) assertCarries(signed, { id: flags.id, type: flags.type });
    if (signed.url) url.search = new URL(signed.url).search;
    if (!flags['dry-run']) return post(url, sentHeaders, Buffer.from(signed.body), terminal);
    terminal.stdout.write(formatRequest(url, sentHeaders, Buffer.from(signed.body)));
    return EXIT.ok;
  },
};

function httpUrl(text: string | undefined): URL {
  if (!isHttpUrl(text)) {
    throw new CommandError('--url must be an address such as http://localhost:3000/webhooks/stripe.');
  }
  return Object.assign(new URL(text), { hash: '' });
}

function payloadOf(file: string, bytes: Buffer): unknown {
  const advice = `To send it as it is, give its type, as in --header 'content-type: text/plain'.`;
  const text = textOf(file, bytes, advice);
  if (bytes.length === 0) return bytes;
  if (FORM_TEXT.test(text.trim())) return text.trim();
  try {
    const payload = parseJson(text);
    return typeof payload === 'object' ? payload : bytes;
  } catch (error) {
    throw new CommandError(`${file}: ${messageOf(error)} ${advice}`);
  }
}

/** The headers as providers send them. */
function inUtf8(headers: Record<string, string>): Record<string, string> {
  const entries = Object.entries(headers).map(([name, value]) => [name, headerBytes(headerText(value))] as const);
  const [name] = entries.find(([, value]) => /[^\t -~\x80-\xff]/.test(value)) ?? [];
  if (name) throw new CommandError(`The ${name} header must be printable text on one line.`);
  return Object.fromEntries(entries);
}

/** A finished body is not edited, and an id that was dropped would make the event a duplicate. */
function assertCarries(
  { headers, body }: SignedWebhook<string | Buffer>,
  given: Record<string, string | undefined>,
): void {
  for (const [flag, value] of Object.entries(given)) {
    if (value !== undefined && ![body, ...Object.values(headers).map(headerText)].some((part) => part.includes(value)))
      throw new CommandError(`--${flag} cannot be put in a file that is sent as it is. Write it in the file instead.`);
  }
}

async function startOf(body: AsyncIterable<Buffer>): Promise<string> {
  let bytes = Buffer.alloc(0);
  for await (const chunk of body) if ((bytes = Buffer.concat([bytes, chunk])).length >= SHOWN_REPLY) break;
  return bytes.toString('utf8', 0, SHOWN_REPLY).replaceAll('\r\n', '\n');
}

async function post(url: URL, headers: Record<string, string>, body: Buffer, terminal: Terminal): Promise<ExitCode> {
  try {
    const answer = await request(url, {
      method: 'POST',
      headers,
      body,
      reset: true,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    print(terminal.stdout, `${answer.statusCode} ${await startOf(answer.body)}`.trim());
    if (answer.statusCode === 401) print(terminal.stderr, "The app's log says why it refused the signature.");
    return answer.statusCode < 300 ? EXIT.ok : EXIT.failed;
  } catch (error) {
    if (HEADER_FAULTS.some((fault) => error instanceof fault))
      throw new CommandError(`A --header cannot be sent: ${messageOf(error)}.`);
    throw new CommandError(`No answer from ${url.origin}: ${messageOf(error)}. Is the app running?`, EXIT.unreachable);
  }
}
