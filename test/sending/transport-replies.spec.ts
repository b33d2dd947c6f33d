import fc from 'fast-check';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import tls from 'node:tls';
import { listen, ok, pem, serverTls, startProxy, stopServers } from './network.js';
import { closeSenders, OK, sender, useSenderProcesses } from './transport-rig.js';

const senderProcess = useSenderProcesses();
const trust = { tls: { ca: pem('ca.pem') } };

afterEach(async () => {
  await closeSenders();
  stopServers();
});

/** What may follow a status code. */
const BROKEN_REPLIES = {
  'a control character in a cookie': ' OK\r\nset-cookie: a=\x01b\r\ncontent-length: 0\r\n\r\n',
  'a control character in the reason': ' O\x00K\r\nconnection: close\r\n\r\n',
  'a bad header name': ' OK\r\nbad name: a\r\ncontent-length: 0\r\n\r\n',
  'a line that is no header': ' OK\r\nWarning on line 3\r\n\r\n',
  'oversized headers': ` OK\r\nset-cookie: ${'a'.repeat(200_000)}\r\n\r\n`,
  'a length beside chunks': ' OK\r\ncontent-length: 2\r\ntransfer-encoding: chunked\r\n\r\n0\r\n\r\n',
  'two lengths': ' OK\r\ncontent-length: 2\r\ncontent-length: 3\r\n\r\nok',
  'a bad chunk': ' OK\r\ntransfer-encoding: chunked\r\n\r\nzz\r\n',
  'bare line feeds': '\ncontent-length: 0\n\n',
  'headers that break off': ' OK\r\ncontent-le',
};
const INTERIM = 'HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\nbad name: \x01\n\n';

describe.each([
  ['http', undefined],
  ['https', undefined],
  ['http', 'http'],
  ['https', 'https'],
])('a reply over %s, with proxy %s', (scheme, proxyScheme) => {
  /** Starts an endpoint that answers each request with `answer`, which also gets the TCP socket under any TLS. */
  async function endpoint(answer: (socket: net.Socket, tcp: net.Socket) => unknown) {
    let requests = 0;
    const port = await listen(
      net.createServer({ noDelay: true }, (tcp) => {
        const socket = scheme === 'https' ? new tls.TLSSocket(tcp, { isServer: true, ...serverTls }) : tcp;
        socket
          .on('error', () => {})
          .on('data', (data) => data.toString().endsWith('{}') && (requests++, answer(socket, tcp)));
      }),
    );
    const proxy =
      proxyScheme && (await startProxy(proxyScheme === 'https' ? https.createServer(serverTls) : undefined));
    const post = sender({ ...trust, proxy: proxy ? `${proxyScheme}://127.0.0.1:${proxy.port}` : undefined });
    return { post: () => post(`${scheme}://127.0.0.1:${port}`, 600_000), requests: () => requests };
  }

  it.each(Object.entries(BROKEN_REPLIES))('keeps its status despite %s', async (_name, rest) => {
    const replies = [`HTTP/1.1 200${rest}`, `${INTERIM}HTTP/1.0 202${rest}`, `HTTP/1.1 410${rest}`];
    const { post, requests } = await endpoint((socket) => socket.end(replies.shift()!, 'latin1'));
    expect([await post(), await post(), await post()]).toMatchObject(
      [200, 202, 410].map((statusCode) => ({ statusCode })),
    );
    expect(requests()).toBe(3);
  });

  it('keeps its status, and is not sent again, when a kept connection is reset after it', async () => {
    const { post, requests } = await endpoint((socket, tcp) =>
      requests() === 1
        ? socket.write('HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok')
        : socket.write('HTTP/1.1 201 Created\r\n', () => tcp.resetAndDestroy()),
    );
    expect([await post(), await post(), requests()]).toEqual([OK, { statusCode: 201, excerpt: '' }, 2]);
  });

  it('keeps its status when its headers never end', async () => {
    const { post } = await endpoint((socket) => socket.write('HTTP/1.1 200 OK\r\n'));
    expect(await post()).toEqual({ statusCode: 200, excerpt: '' });
  });

  it('keeps Retry-After beside a broken header, and takes none from the body', async () => {
    const replies = [
      'HTTP/1.1 429 Slow\r\nset-cookie: \x01\r\nRetry-After: 7\r\n\r\n',
      'HTTP/1.1 429 Slow\r\nset-cookie: \x01\r\n\r\n\r\nRetry-After: 7\r\n',
    ];
    const { post } = await endpoint((socket) => socket.end(replies.shift()!));
    expect(await post()).toEqual({ statusCode: 429, excerpt: '', retryAfterMs: 7_000 });
    expect(await post()).toEqual({ statusCode: 429, excerpt: '' });
  });

  it.each([
    'HTTP/1.1 100 Continue\r\n\r\n',
    'HTTP/1.1 103 Early Hints\r\nHTTP/1.1 200 OK\r\n\r\n',
    'HTTP/1.1 2000 OK\r\n\r\n',
    'HTTP/1.1 20',
    'Oops\r\nHTTP/1.1 200 OK\r\n\r\n',
  ])('has no status in %j', async (reply) => {
    const { post } = await endpoint((socket) => socket.end(reply));
    expect(await post()).toHaveProperty('errorCode');
  });

  it('is read alike wherever it is split, and its body stays as it is', async () => {
    const body = 'HTTP/1.1 100 Continue\r\n\r\n';
    const reply = `${INTERIM}HTTP/1.1 200 OK\r\ncontent-length: ${body.length}\r\n\r\n${body}`;
    let cuts: number[] = [];
    const { post } = await endpoint(async (socket) => {
      for (const [index, start] of cuts.entries()) {
        socket.write(reply.slice(start, cuts[index + 1]));
        await nextTurn();
        await nextTurn();
      }
    });
    const inner = fc.uniqueArray(fc.integer({ min: 1, max: reply.length - 1 }), { maxLength: 30, size: 'max' });
    await fc.assert(
      fc.asyncProperty(inner, async (points) => {
        cuts = [0, ...points.sort((a, b) => a - b)];
        const { statusCode, excerpt } = (await post()) as typeof OK;
        // A stalled machine may cut the excerpt short.
        expect([statusCode, excerpt]).toEqual([200, body.slice(0, excerpt.length)]);
      }),
      { seed: 20_270_104, numRuns: 30 },
    );
  });
});

it.each(['http', 'https'])('keeps the status of an endpoint that resets a large %s request', async (scheme) => {
  const server = net.createServer({ noDelay: true }, (tcp) => {
    const socket = scheme === 'https' ? new tls.TLSSocket(tcp, { isServer: true, ...serverTls }) : tcp;
    socket.on('error', () => {});
    socket.once('data', () => socket.write('HTTP/1.1 202 Accepted\r\n\r\n', () => tcp.resetAndDestroy()));
  });
  const urls = Array<string>(20).fill(`${scheme}://127.0.0.1:${await listen(server)}`);
  const { post } = await senderProcess({}, trust);
  expect(await post(urls, 60_000, 1, 8 << 20)).toEqual(urls.map(() => ({ statusCode: 202, excerpt: '' })));
});

describe('a connection', () => {
  it.each([undefined, 'https'])('is kept when https endpoints answer at once, with proxy %s', async (proxied) => {
    let connections = 0;
    const urls: string[] = [];
    for (let count = 0; count < 40; count++) {
      const server = https.createServer({ ...serverTls, keepAliveTimeout: 60_000 }, ok);
      urls.push(`https://127.0.0.1:${await listen(server.on('connection', () => connections++))}`);
    }
    const proxy = proxied && `https://127.0.0.1:${(await startProxy(https.createServer(serverTls))).port}`;
    const { post } = await senderProcess({}, { ...trust, proxy });
    expect(await post(urls, 60_000, 25)).toEqual(urls.map(() => OK));
    expect(connections).toBe(urls.length);
  });

  it('is not kept when the endpoint answers and leaves the request unread', async () => {
    const server = net.createServer((socket) =>
      socket.once('data', () => socket.pause().write('HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok')),
    );
    const url = `http://127.0.0.1:${await listen(server)}`;
    const post = sender();
    expect([await post(url, 600_000, Buffer.alloc(32 << 20)), await post(url, 600_000)]).toEqual([OK, OK]);
  });

  it('does not take a stray reply for the answer to its next request', async () => {
    const server = http.createServer((request, response) => {
      if (request.url === '/second') return void response.writeHead(500).end();
      request.socket.write('HTTP/1.1 204 No Content\r\n\r\n'.repeat(2));
    });
    const url = `http://127.0.0.1:${await listen(server)}`;
    const post = sender();
    expect([await post(url), await post(`${url}/second`)]).toMatchObject([{ statusCode: 204 }, { statusCode: 500 }]);
  });
});
