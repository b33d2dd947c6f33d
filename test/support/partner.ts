import { once } from 'node:events';
import http, { type IncomingHttpHeaders, type ServerResponse } from 'node:http';
import https from 'node:https';
import type { AddressInfo } from 'node:net';
import { waitFor } from './wait-for.js';

export interface Received {
  /** Counted from 1 for each receiver. */
  number: number;
  headers: IncomingHttpHeaders & Record<string, string>;
  body: Buffer;
  /** The body's `data`, when it is JSON. */
  data: any;
  /** By `performance.now()`. */
  at: number;
  response: ServerResponse;
}

/** Gives a status to answer with. Anything else leaves the response to the test. */
export type Reply = (request: Received) => unknown;

export const hang: Reply = () => undefined;

/** One customer's endpoint. */
export class Receiver {
  readonly requests: Received[] = [];
  /** The most requests that were unanswered at once. */
  mostOpen = 0;
  private readonly open = new Set<ServerResponse>();

  constructor(
    readonly url: string,
    public reply: Reply,
  ) {}

  get data() {
    return this.requests.map((request) => request.data);
  }

  /** Waits until at least `count` requests have come, and gives all of them. */
  async received(count: number) {
    await waitFor(() => expect(this.requests.length).toBeGreaterThanOrEqual(count), { interval: 5 });
    return this.requests;
  }

  /** Answers the hanging requests, and all later ones, with this status. */
  release(status = 200) {
    this.reply = () => status;
    for (const response of this.open) this.answer(response, status);
  }

  async take(headers: IncomingHttpHeaders, body: Buffer, response: ServerResponse) {
    const data = headers['content-type'] === 'application/json' ? JSON.parse(body.toString()).data : undefined;
    const request = {
      number: this.requests.length + 1,
      headers,
      body,
      data,
      at: performance.now(),
      response,
    } as Received;
    this.requests.push(request);
    this.open.add(response.on('close', () => this.open.delete(response)));
    this.mostOpen = Math.max(this.mostOpen, this.open.size);
    const status = await this.reply(request);
    if (typeof status === 'number') this.answer(response, status);
  }

  private answer(response: ServerResponse, status: number) {
    this.open.delete(response);
    if (!response.headersSent) response.writeHead(status).end();
  }
}

export type Partner = Awaited<ReturnType<typeof startPartner>>;

/** A loopback server that plays any number of customers' endpoints, each on a path of its own. */
export async function startPartner(tls?: https.ServerOptions) {
  const receivers: Receiver[] = [];
  const server = (tls ? https.createServer(tls) : http.createServer()).on('request', (request, response) => {
    const chunks: Buffer[] = [];
    request.on('data', (chunk: Buffer) => chunks.push(chunk));
    request.on('end', () =>
      receivers[parseInt(request.url!.slice(1))]!.take(request.headers, Buffer.concat(chunks), response),
    );
  });
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4_096 }), 'listening');
  const origin = `${tls ? 'https' : 'http'}://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return {
    server,
    receiver(reply: Reply = () => 200) {
      receivers.push(new Receiver(`${origin}/${receivers.length}`, reply));
      return receivers.at(-1)!;
    },
    /** Lets everything that hangs succeed. */
    release: () => receivers.forEach((receiver) => receiver.release()),
    close: () => server.close().closeAllConnections(),
  };
}
