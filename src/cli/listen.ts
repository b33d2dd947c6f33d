import { once } from 'node:events';
import { type IncomingMessage, type ServerResponse, createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { messageOf } from '../common/errors.js';
import {
  type RequestContent,
  type WebhookHeaders,
  WebhookRejection,
  type WebhookReply,
  bindScheme,
} from '../schemes/index.js';
import { type Command, CommandError, EXIT, type Terminal, parseFlags, print, wholeNumber } from './command.js';
import { inflated } from './http-message.js';
import { SOURCE_FLAGS, SOURCE_HELP, namingFlags, publicUrlOf, sourceOptions, toleranceFlag } from './source-flags.js';

const FLAGS = {
  ...SOURCE_FLAGS,
  port: { type: 'string', default: '4000' },
  host: { type: 'string', default: '127.0.0.1' },
  status: { type: 'string' },
  count: { type: 'string' },
  tolerance: { type: 'string' },
  json: { type: 'boolean' },
} as const;

export const command: Command = {
  help: `Usage: hookline listen --secret <whsec_…> [options]

Verifies and prints the webhooks that reach a local port, on any path. The scheme is standard-webhooks by default.

  --port <number>            By default 4000. 0 takes a free one
  --host <address>           By default 127.0.0.1
  --status <code>            Answer verified events with this status, to watch retries
  --count <number>           Exit after this many requests: with 0 if all of them verified
  --tolerance <duration>     The replay window, or off. By default the scheme's
  --json                     One line of JSON for each event or refusal

${SOURCE_HELP}`,

  async run(args, terminal) {
    const { flags } = parseFlags(args, FLAGS);
    const options = { scheme: 'standard-webhooks', ...(await sourceOptions(flags, terminal)) };
    const scheme = namingFlags((label) => bindScheme(options, label));
    const verifier = namingFlags(() => scheme.verifier(options));
    const toleranceMs = toleranceFlag(flags.tolerance, scheme);
    const status = flags.status === undefined ? undefined : wholeNumber('status', flags.status, 200, 599);
    let remaining = flags.count === undefined ? Infinity : wholeNumber('count', flags.count, 1, 1e9);
    let allVerified = true;

    async function answer(incoming: IncomingMessage): Promise<WebhookReply> {
      try {
        const request = await inflated({
          method: incoming.method!,
          url: publicUrlOf(`http://${incoming.headers.host}${incoming.url}`, options),
          headers: incoming.headers as WebhookHeaders,
          body: await readBody(incoming, scheme.bodyLimit),
        });
        const content = verifier.verify(request, { nowMs: Date.now(), toleranceMs }).read();
        show(content, terminal, flags.json);
        return 'handshake' in content ? content.handshake : status ? { status } : content.acknowledgement;
      } catch (error) {
        allVerified = false;
        const reason = messageOf(error);
        print(
          terminal.stdout,
          flags.json ? JSON.stringify({ verified: false, reason }) : `${clockTime()} refused: ${reason}`,
        );
        return scheme.refusal(error instanceof WebhookRejection ? error.status : 400);
      }
    }

    const server = createServer((incoming, response) => {
      response.on('close', () => {
        if (--remaining === 0) server.close().closeAllConnections();
      });
      void answer(incoming).then((reply) => send(response, reply));
    });
    await once(server.listen(wholeNumber('port', flags.port, 0, 65_535), flags.host), 'listening').catch(
      (error: unknown) => {
        throw new CommandError(`Cannot listen: ${messageOf(error)}. Choose another --port or --host.`, EXIT.failed);
      },
    );
    const { address, family, port } = server.address() as AddressInfo;
    print(
      terminal.stderr,
      `Listening for ${scheme.name} on http://${family === 'IPv6' ? `[${address}]` : address}:${port}`,
    );
    await once(server, 'close');
    return allVerified ? EXIT.ok : EXIT.failed;
  },
};

async function readBody(incoming: IncomingMessage, limit: number): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of incoming.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
    size += chunk.length;
    if (size > limit) throw new WebhookRejection('body-too-large', `The body has more than ${limit} bytes.`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

function show(content: RequestContent, { stdout, stderr }: Terminal, asJson = false): void {
  if ('handshake' in content) return print(stderr, `${clockTime()} answered a handshake`);
  for (const { id, type, payload } of content.events) {
    if (asJson) print(stdout, JSON.stringify({ verified: true, id, type, payload }));
    else print(stdout, `${clockTime()} verified ${JSON.stringify({ id, type })}\n${JSON.stringify(payload, null, 2)}`);
  }
}

function send(response: ServerResponse, { status, headers, body }: WebhookReply): void {
  const isJson = typeof body === 'object';
  response.writeHead(status, { 'content-type': isJson ? 'application/json' : 'text/plain; charset=utf-8', ...headers });
  response.end(isJson ? JSON.stringify(body) : body);
}

function clockTime(): string {
  return new Date().toTimeString().slice(0, 8);
}
