import { isUtf8 } from 'node:buffer';
import { request } from 'undici';
import { messageOf } from '../common/errors.js';
import { decodeText } from '../schemes/body.js';
import { parseJson } from '../schemes/json.js';
import { FORM_TEXT, signRequest } from '../schemes/signing.js';
import {
  type Command,
  CommandError,
  EXIT,
  type ExitCode,
  type Terminal,
  parseFlags,
  print,
  readInput,
  timeFlag,
} from './command.js';
import { formatRequest, parseHeaders } from './http-message.js';
import { SOURCE_FLAGS, SOURCE_HELP, namingFlags, publicUrlOf, sourceOptions } from './source-flags.js';

const TIMEOUT_MS = 30_000;
const SHOWN_REPLY = 2_000;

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
    const input = {
      payload: headers['content-type'] ? bytes : payloadOf(file, bytes),
      id: flags.id,
      type: flags.type,
      timestamp: new Date(timeFlag('timestamp', flags.timestamp)),
      url: publicUrlOf(url.href, options),
      privateKey: [privateKey].flat()[0] as string | undefined,
      headers,
    };
    const signed = namingFlags((label) => signRequest(options, label, input, bytes));
    if (signed.url) url.search = new URL(signed.url).search;
    if (!flags['dry-run']) return post(url, signed.headers, Buffer.from(signed.body), terminal);
    terminal.stdout.write(formatRequest(url, signed.headers, Buffer.from(signed.body)));
    return EXIT.ok;
  },
};

function httpUrl(text = ''): URL {
  if (!/^https?:\/\//i.test(text) || !URL.canParse(text)) {
    throw new CommandError('--url must be an address such as http://localhost:3000/webhooks/stripe.');
  }
  return Object.assign(new URL(text), { hash: '' });
}

function payloadOf(file: string, bytes: Buffer): unknown {
  const advice = `To send it as it is, give its type, as in --header 'content-type: text/plain'.`;
  if (!isUtf8(bytes)) throw new CommandError(`${file} is not UTF-8: save it as UTF-8. ${advice}`);
  const text = decodeText(bytes);
  if (FORM_TEXT.test(text.trim())) return text.trim();
  try {
    const payload = parseJson(text);
    return typeof payload === 'object' ? payload : bytes;
  } catch (error) {
    throw new CommandError(`${file}: ${messageOf(error)} ${advice}`);
  }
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
    print(terminal.stdout, `${answer.statusCode} ${(await answer.body.text()).slice(0, SHOWN_REPLY)}`.trim());
    if (answer.statusCode === 401) print(terminal.stderr, "The app's log says why it refused the signature.");
    return answer.statusCode < 300 ? EXIT.ok : EXIT.failed;
  } catch (error) {
    throw new CommandError(`No answer from ${url.origin}: ${messageOf(error)}. Is the app running?`, EXIT.unreachable);
  }
}
