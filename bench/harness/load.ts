import { createHmac, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:net';
import { clockMs, inParallel, invoice, ROUTE, STRIPE_SECRET } from './workload.js';

export function httpRequest(path: string, headers: Record<string, string>, body: string | Uint8Array) {
  const bytes = Buffer.from(body);
  const lines = Object.entries({ host: 'localhost', ...headers, 'content-length': bytes.length }).map(
    ([name, value]) => `${name}: ${value}\r\n`,
  );
  return Buffer.concat([Buffer.from(`POST ${path} HTTP/1.1\r\n${lines.join('')}\r\n`), bytes]);
}

/** Signed ahead of the clock, so that the load costs the shared cores as little as it can. */
export function stripeRequests(count: number, bytes: number, { secret = STRIPE_SECRET, path = ROUTE, keys = 1 } = {}) {
  const data = JSON.stringify({ object: invoice(bytes) });
  const time = Math.floor(Date.now() / 1000);
  return Array.from({ length: count }, (_, n) => {
    const body = `{"id":"evt_${randomUUID()}","object":"event","type":"invoice.paid","livemode":true,"key":${n % keys},"data":${data}}`;
    const signature = createHmac('sha256', secret).update(`${time}.${body}`).digest('hex');
    return httpRequest(
      path,
      { 'content-type': 'application/json; charset=utf-8', 'stripe-signature': `t=${time},v1=${signature}` },
      body,
    );
  });
}

/** Calls `onMessage` with the head and the body of each HTTP message in a stream. */
export function httpMessages(onMessage: (head: string, body: Buffer) => void) {
  let pending: Buffer = Buffer.alloc(0);
  return (chunk: Buffer) => {
    pending = pending.length === 0 ? chunk : Buffer.concat([pending, chunk]);
    for (let headEnd; (headEnd = pending.indexOf('\r\n\r\n')) >= 0;) {
      const head = pending.toString('latin1', 0, headEnd);
      const end = headEnd + 4 + Number(/content-length: (\d+)/i.exec(head)?.[1] ?? 0);
      if (pending.length < end) return;
      onMessage(head, pending.subarray(headEnd + 4, end));
      pending = pending.subarray(end);
    }
  };
}

/** Sends the requests over keep-alive connections, and fails unless each gets an expected status. */
export async function fire(
  port: number,
  requests: Buffer[],
  callers: number,
  isExpected = (status: number) => status < 300,
) {
  const connections = await Promise.all(
    Array.from({ length: callers }, async () => {
      const socket = connect({ port, host: '127.0.0.1', noDelay: true });
      const connection = { socket, answered: (_status: number) => {} };
      socket.on(
        'data',
        httpMessages((head) => connection.answered(Number(head.slice(9, 12)))),
      );
      socket.on('close', () => connection.answered(599));
      await once(socket, 'connect');
      return connection;
    }),
  );
  const latencies: number[] = [];
  const began = clockMs();
  try {
    await inParallel(requests.length, callers, async (index, caller) => {
      const sent = clockMs();
      const status = await new Promise<number>((resolve) => {
        connections[caller]!.answered = resolve;
        connections[caller]!.socket.write(requests[index]!);
      });
      if (!isExpected(status)) throw new Error(`A request was answered ${status}.`);
      latencies.push(clockMs() - sent);
    });
    return { began, ended: clockMs(), latencies };
  } finally {
    for (const { socket } of connections) socket.destroy();
  }
}
