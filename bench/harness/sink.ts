import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Server, type Socket } from 'node:net';
import { httpMessages } from './load.js';
import { clockMs } from './workload.js';

const OK = Buffer.from('HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n');
const READY_FOR_QUERY = Buffer.from('Z\0\0\0\x05');

async function listen(onSocket: (socket: Socket) => void) {
  const sockets = new Set<Socket>();
  const server: Server = createServer({ noDelay: true }, (socket) => {
    sockets.add(socket.on('error', () => socket.destroy()).on('close', () => sockets.delete(socket)));
    onSocket(socket);
  });
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 8_192 }), 'listening');
  const close = () => {
    server.close();
    for (const socket of sockets) socket.destroy();
  };
  return { port: (server.address() as AddressInfo).port, close };
}

/** Stands for the customers' servers. It answers at once, never under `/hang`, and counts nothing under `/other`. */
export async function startSink() {
  let latencies: number[] = [];
  let waiting: { count: number; resolve(result: { ended: number; latencies: number[] }): void } | undefined;
  const { port, close } = await listen((socket) =>
    socket.on(
      'data',
      httpMessages((head, body) => {
        if (head.startsWith('POST /hang')) return;
        socket.write(OK);
        if (head.startsWith('POST /other')) return;
        const now = clockMs();
        const mark = body.indexOf('"sentAt":') + 9;
        latencies.push(now - parseFloat(body.toString('latin1', mark, mark + 24)));
        if (latencies.length === waiting?.count) waiting.resolve({ ended: now, latencies });
      }),
    ),
  );
  return {
    url: `http://127.0.0.1:${port}`,
    close,
    /** Call before the sending starts. */
    expect(count: number) {
      latencies = [];
      return new Promise<{ ended: number; latencies: number[] }>((resolve) => (waiting = { count, resolve }));
    },
  };
}

/** Delays each reply of PostgreSQL, and counts its "ready for query" messages. Timers add a little to `delayMs`. */
export async function startSlowLink(url: string, delayMs: number) {
  let queries = 0;
  const { port, close } = await listen((client) => {
    const server = connect({ port: Number(new URL(url).port), host: '127.0.0.1', noDelay: true });
    server.on('data', (chunk) => setTimeout(() => client.write(chunk), delayMs)).on('error', () => client.destroy());
    server.on('data', (chunk) => (queries += Number(chunk.includes(READY_FOR_QUERY))));
    client.on('close', () => server.destroy()).pipe(server);
  });
  return { url: Object.assign(new URL(url), { port }).href, close, queries: () => queries };
}
