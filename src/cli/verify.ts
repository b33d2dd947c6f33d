import { type SignedRequest, WebhookRejection, bindScheme } from '../schemes/index.js';
import {
  type Command,
  CommandError,
  EXIT,
  type FlagValues,
  type Terminal,
  onOneLine,
  parseFlags,
  print,
  readInput,
  timeFlag,
} from './command.js';
import { findMistake, signatureHolds } from './diagnosis.js';
import { inflated, parseHeaders, parseRequest } from './http-message.js';
import {
  SOURCE_FLAGS,
  SOURCE_HELP,
  type SourceOptions,
  namingFlags,
  publicUrlOf,
  sourceOptions,
  toleranceFlag,
} from './source-flags.js';

const FLAGS = {
  ...SOURCE_FLAGS,
  body: { type: 'string' },
  header: { type: 'string', short: 'H', multiple: true },
  url: { type: 'string' },
  at: { type: 'string' },
  tolerance: { type: 'string' },
} as const;

export const command: Command = {
  help: `Usage: hookline verify <request file> --scheme <name> [options]
       hookline verify --body <file> --header <name: value>... --scheme <name> [options]

Checks a captured request as the module would, and explains a failure. Exits with 0 if it verifies.
A request file (- for standard input) holds the request line, the headers, an empty line and the body.

  --body <file>              The body alone
  -H, --header <name: value> A header. It replaces the file's
  --url <url>                The whole URL that the provider requested
  --at <time>                When it arrived, as Unix seconds or an ISO date. By default now
  --tolerance <duration>     The replay window, or off. By default the scheme's

${SOURCE_HELP}`,

  async run(args, terminal) {
    const { flags, operands } = parseFlags(args, FLAGS, 1);
    const options = await sourceOptions(flags, terminal);
    const scheme = namingFlags((label) => bindScheme({ ...options, tolerance: flags.tolerance }, label));
    const clock = { nowMs: timeFlag('at', flags.at), toleranceMs: toleranceFlag(flags.tolerance, scheme) };
    const request = await capturedRequest(operands[0], flags, options, terminal);
    // The request's URL is already the public one, which Square's scheme accepts in place of its own option.
    if (URL.canParse(request.url)) options.publicUrl ??= new URL(request.url).origin;
    const verifier = namingFlags(() => scheme.verifier(options));
    try {
      const content = verifier.verify(request, clock).read();
      print(terminal.stdout, `Verified as ${scheme.name}.`);
      if ('handshake' in content) print(terminal.stdout, `A handshake, answered with ${content.handshake.status}.`);
      for (const { id, scope, type } of 'events' in content ? content.events : []) {
        const line = `Event ${id ?? "without an id (set the source's eventId)"}, type ${type ?? 'none'}`;
        print(terminal.stdout, onOneLine(scope ? `${line}, scope ${scope}` : line));
      }
      return EXIT.ok;
    } catch (error) {
      if (!(error instanceof WebhookRejection)) throw error;
      print(terminal.stdout, `Refused with ${error.status} (${error.reason}). ${error.message}`);
      const explanation = explain(error, options, request);
      if (explanation) print(terminal.stdout, explanation);
      return EXIT.failed;
    }
  },
};

async function capturedRequest(
  file: string | undefined,
  flags: FlagValues<typeof FLAGS>,
  options: SourceOptions,
  terminal: Terminal,
): Promise<SignedRequest> {
  const path = file ?? flags.body;
  if (path === undefined || (file && flags.body))
    throw new CommandError('Name either a request file or a --body file.');
  const bytes = await readInput(path, terminal);
  const request = file ? parseRequest(bytes) : { method: 'POST', url: '/', headers: {}, body: bytes };
  return inflated({
    ...request,
    url: flags.url ?? publicUrlOf(request.url, options),
    headers: { ...request.headers, ...parseHeaders(flags.header ?? []) },
  });
}

function explain({ reason }: WebhookRejection, options: SourceOptions, request: SignedRequest): string | undefined {
  if (signatureHolds(options, request)) {
    const advice = reason === 'stale-timestamp' ? ' For an old capture, give --at or --tolerance off.' : '';
    return `The signature itself is right.${advice}`;
  }
  const stated = Number(request.headers['content-length'] ?? request.body.length);
  const lengthDiffers = stated !== request.body.length && !request.headers['content-encoding'];
  const findings = [
    reason === 'stale-timestamp' && 'Apart from the time, the signature does not match either.',
    findMistake(options, request),
    lengthDiffers && `The body has ${request.body.length} bytes, and Content-Length says ${stated}.`,
  ];
  return findings.filter(Boolean).join('\n');
}
