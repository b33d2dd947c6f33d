import { once } from 'node:events';
import { createServer, type IncomingMessage } from 'node:http';
import type { AddressInfo } from 'node:net';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';

/** A customer's server. It verifies with the `standardwebhooks` package, and is down for its first request. */
export class Partner {
  secret = '';
  readonly answers: number[] = [];

  private readonly server = createServer(async (request, response) => {
    const status = await this.answer(request);
    this.answers.push(status);
    response.writeHead(status).end();
  });

  /** Gives its URL. */
  async listen(): Promise<string> {
    await once(this.server.listen(0, '127.0.0.1'), 'listening');
    return `http://127.0.0.1:${(this.server.address() as AddressInfo).port}/webhooks`;
  }

  close(): void {
    this.server.close();
  }

  private async answer(request: IncomingMessage): Promise<number> {
    try {
      new Webhook(this.secret).verify(await text(request), request.headers as Record<string, string>);
    } catch {
      return 401;
    }
    return this.answers.length === 0 ? 500 : 204;
  }
}
