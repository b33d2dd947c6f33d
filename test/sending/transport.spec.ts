import { jest } from '@jest/globals';
import fc from 'fast-check';
import dns from 'node:dns';
import { once } from 'node:events';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { TLSSocket } from 'node:tls';
import { WebhookConfigError, WebhookInputError } from '../../src/common/errors.js';
import { AddressPolicy, checkCustomHeaders, type NetworkOptions } from '../../src/sending/transport/index.js';
import { parseRetryAfter } from '../../src/sending/transport/retry-after.js';
import { closedPort, listen, mockDns, ok, pem, serverTls, startProxy, stopServers } from './network.js';
import { closeSenders, failure, OK, sender } from './transport-rig.js';

const seeded = { seed: 20_270_102, numRuns: 500 };
const words = (text: string) => text.trim().split(/\s+/);

function thrownBy(action: () => unknown) {
  try {
    action();
  } catch (error) {
    return error as Error;
  }
  throw new Error('Nothing was thrown.');
}

afterEach(async () => {
  await closeSenders();
  stopServers();
  jest.restoreAllMocks();
});

describe('the address policy', () => {
  const policy = new AddressPolicy({});

  it('blocks every address that is not public, and anything that is not an address', () => {
    const blocked = words(`
      0.0.0.0 0.1.2.3 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.254 168.63.129.16
      169.254.0.1 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.0.1 198.18.0.1
      198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 239.255.255.255 240.0.0.1 255.255.255.255
      :: ::1 0:0:0:0:0:0:0:1 fe80::1 FE80::1 fec0::1 fc00::1 fd00:ec2::254 ff02::1 100::1 2001:db8::1 3fff::1 5f00::1
      ::ffff:127.0.0.1 ::ffff:7f00:1 ::ffff:0:10.0.0.1 ::10.0.0.1 ::8.8.8.8 ::808:808 64:ff9b::a00:1 64:ff9b::8.8.8.8
      64:ff9b:1::1 2002:7f00:1:: 2002:808:808:: 2001:0:4136:e378:8000:63bf:3fff:fdd2 4000::1 2606:4700::1%eth0
      example.com 8.8.8 010.8.8.8 0x8.8.8.8 134744072 8.8.8.8/32 [2606:4700::1]`);
    expect([...blocked, ''].filter((address) => policy.allows(address))).toEqual([]);
  });

  it('allows public addresses, up to the edges of the blocked ranges', () => {
    const allowed = words(`
      1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 169.253.255.255 172.15.255.255
      172.32.0.0 192.167.255.255 192.169.0.0 198.20.0.0 223.255.255.255 2606:4700::1111 2A00:1450:4001::1 ::ffff:8.8.8.8`);
    expect(allowed.filter((address) => !policy.allows(address))).toEqual([]);
  });

  it('blocks a private IPv4 address in every form, even with the NAT64 prefix opened', () => {
    const nat64 = new AddressPolicy({ allowNetworks: ['64:ff9b::/96'] });
    const prefix = fc.constantFrom([10], [127], [0], [169, 254], [172, 20], [192, 168], [100, 100], [230], [250]);
    fc.assert(
      fc.property(prefix, fc.uint8Array({ minLength: 4, maxLength: 4 }), (start, bytes) => {
        bytes.set(start);
        const dotted = bytes.join('.');
        const hex = Buffer.from(bytes).toString('hex').replace(/^..../, '$&:');
        const wrapped = ['::', '::ffff:', '::ffff:0:', '64:ff9b::', '64:ff9b:1::', '2001::'];
        const forms = [dotted, `2002:${hex}::1`, ...wrapped.flatMap((form) => [form + dotted, form + hex])];
        expect(forms.filter((form) => policy.allows(form) || nat64.allows(form))).toEqual([]);
        for (const host of [
          dotted,
          Buffer.from(bytes).readUInt32BE(),
          `0x${hex.replace(':', '')}`,
          `[::ffff:${hex}]`,
        ]) {
          expect(() => policy.checkUrl(`https://${host}/`)).toThrow(/private or reserved/);
        }
      }),
      seeded,
    );
    expect(nat64.allows('64:ff9b::8.8.8.8')).toBe(true);
  });

  it('opens exactly the listed networks', () => {
    const opened = new AddressPolicy({ allowNetworks: ['10.2.0.0/16', 'fd00:1::/32'] });
    fc.assert(
      fc.property(fc.nat(4), fc.nat(255), fc.nat(255), (second, third, fourth) => {
        expect(opened.allows(`10.${second}.${third}.${fourth}`)).toBe(second === 2);
        expect(opened.allows(`::ffff:10.${second}.${third}.${fourth}`)).toBe(second === 2);
        expect(opened.allows(`fd00:${second}::${third}`)).toBe(second === 1);
      }),
      seeded,
    );
  });

  it.each(['10.0.0.1', '10/8', '010.0.0.0/8', '10.0.0.0/33', 'intranet', 8])('refuses the range %p', (range) => {
    const error = thrownBy(() => new AddressPolicy({ allowNetworks: [range as string] }));
    expect(error).toBeInstanceOf(WebhookConfigError);
    expect(error.message).toContain('outbound.allowNetworks');
  });

  it.each([
    ['http://partner.test/?hunter2', /allowHttp/],
    ['ftp://partner.test/hunter2', /https:/],
    ['hunter2:x@partner.test', /https:/],
    ['https://user:hunter2@partner.test/', /user name or password/],
    ['https://hunter2@partner.test/', /user name or password/],
    ['https://LOCALHOST./?hunter2', /allowNetworks/],
    ['https://app.localhost/', /allowNetworks/],
    ['https://0177.1/', /allowNetworks/],
    ['https://[::1]/', /allowNetworks/],
    ['partner.test/hunter2', /not valid/],
    [undefined, /not valid/],
    [`https://partner.test/?hunter2${'é'.repeat(400)}`, /too long/],
  ])('refuses bad URL %# with the cause and no secret', (url, cause) => {
    const error = thrownBy(() => policy.checkUrl(url));
    expect(error).toBeInstanceOf(WebhookInputError);
    expect(error.message).toMatch(cause);
    expect(error.message).not.toContain('hunter2');
  });

  it('refuses at registration only a name whose addresses are all blocked', async () => {
    mockDns({ 'inner.test': ['10.0.0.1', 'fd00::1'], 'mixed.test': ['10.0.0.1', '8.8.8.8'], 'slow.test': 'hangs' });
    const fresh = new AddressPolicy({});
    await expect(fresh.checkDestination('https://inner.test')).rejects.toThrow(/^inner.test points to a private/);
    for (const name of ['mixed.test', 'unknown.test', 'slow.test']) {
      expect((await fresh.checkDestination(` HTTPS://${name.toUpperCase()}\n`)).href).toBe(`https://${name}/`);
    }
  });
});

describe('custom headers', () => {
  it('lower-cases names and trims values', () => {
    expect(checkCustomHeaders({ 'X-Api-Key': ' k\n', constructor: 'c' })).toEqual({
      'x-api-key': 'k',
      constructor: 'c',
    });
  });

  it.each<[unknown, RegExp]>([
    ...words('Webhook-Signature webhook-x Content-Type content-length HOST Transfer-Encoding connection expect te').map(
      (name): [unknown, RegExp] => [{ [name]: 'hunter2' }, /reserved/],
    ),
    [{ 'Authorization: hunter2': '' }, /name of header 1/],
    [{ a: 'hunter2\r\nb: c' }, /one line/],
    [{ a: 'hunter2 €' }, /ASCII/],
    [{ a: ['hunter2'] }, /string/],
    [{ a: 'hunter2', A: 'hunter2' }, /twice/],
    [{ a: 'hunter2'.repeat(2_000) }, /8192/],
    [Object.fromEntries(Array.from({ length: 21 }, (_, index) => [`h${index}`, 'hunter2'])), /at most 20/],
    [new Map([['a', 'hunter2']]), /plain object/],
    ['hunter2', /plain object/],
  ])('refuses case %# without showing the value', (headers, cause) => {
    const error = thrownBy(() => checkCustomHeaders(headers));
    expect(error).toBeInstanceOf(WebhookInputError);
    expect(error.message).toMatch(cause);
    expect(error.message).not.toContain('hunter2');
  });
});

it.each([
  ['120', 120_000],
  ['Sun, 06 Nov 1994 08:49:37 GMT', 37_000],
  ['Sunday, 06-Nov-94 08:49:37 GMT', 37_000],
  ['Sun Nov  6 08:49:37 1994', 37_000],
  ['Sat, 05 Nov 1994 08:49:37 GMT', 0],
  ['9'.repeat(400), Number.MAX_SAFE_INTEGER],
  ['-5', undefined],
  ['soon 2099', undefined],
  ['', undefined],
])('reads Retry-After %#', (value, ms) => {
  expect(parseRetryAfter(value, Date.UTC(1994, 10, 6, 8, 49))).toBe(ms);
});

describe('the transport', () => {
  const serve = async (listener: http.RequestListener) =>
    `http://127.0.0.1:${await listen(http.createServer(listener))}`;
  let records: Parameters<typeof mockDns>[0];
  let resolver: ReturnType<typeof mockDns>;

  beforeEach(() => {
    records = { 'partner.test': ['127.0.0.1'], 'other.test': ['127.0.0.1'] };
    resolver = mockDns(records, { 'in-hosts-file.test': ['127.0.0.1'] });
  });

  it('posts over one kept-alive connection', async () => {
    const seen: http.IncomingMessage[] = [];
    const url = await serve((request, response) => (seen.push(request), ok(request, response)));
    const post = sender();
    for (let count = 0; count < 3; count++) expect(await post(`${url}/a b?c=d#e`)).toEqual(OK);
    expect(seen[0]).toMatchObject({
      method: 'POST',
      url: '/a%20b?c=d',
      headers: { 'x-a': 'b', 'content-length': '2' },
    });
    expect(new Set(seen.map(({ socket }) => socket)).size).toBe(1);
  });

  it('opens no connection to a blocked literal, name or scheme', async () => {
    let connections = 0;
    const port = await listen(http.createServer(ok).on('connection', () => connections++));
    const post = sender({ allowNetworks: ['127.0.0.2/32'] });
    for (const host of ['127.0.0.1', '[::ffff:127.0.0.1]', 'localhost', 'partner.test']) {
      expect(await post(`http://${host}:${port}`)).toEqual(failure('blocked-address', /private or reserved/));
    }
    records['mixed.test'] = ['127.0.0.1', '127.0.0.2'];
    expect(await post(`http://mixed.test:${port}`)).toMatchObject({ errorCode: 'refused' });
    expect(await sender({ allowHttp: false })(`http://127.0.0.1:${port}`)).toEqual(failure('blocked-address', /https/));
    expect(connections).toBe(0);
  });

  it('moves on from an address that refuses or stays silent', async () => {
    const port = await listen(http.createServer(ok));
    records['partner.test'] = ['127.0.0.2', '127.0.0.3', '127.0.0.1'];
    const silent = new net.Socket();
    jest.spyOn(net, 'connect').mockReturnValueOnce(silent);
    expect(await sender()(`http://partner.test:${port}`)).toEqual(OK);
    expect(silent.destroyed).toBe(true);
  });

  it('sends again at once when a kept connection turns out closed, but only once', async () => {
    const used = new WeakSet<object>();
    let requests = 0;
    const url = await serve((request, response) => {
      requests++;
      if (used.has(request.socket) || request.url === '/reset') return void request.socket.resetAndDestroy();
      used.add(request.socket);
      ok(request, response);
    });
    const post = sender();
    expect([await post(url), await post(url), requests]).toEqual([OK, OK, 3]);
    expect([await post(`${url}/reset`), requests]).toEqual([failure('reset', /closed the connection/), 5]);
  });

  it('takes the status of a reply that is endless, trickles or breaks off, and hangs up', async () => {
    const closed: Promise<unknown>[] = [];
    const url = await serve((request, response) => {
      closed.push(once(response, 'close'));
      const flood = () => response.write('€'.repeat(10_000), (error) => error || setImmediate(flood));
      if (request.url === '/flood') flood();
      else response.write('a', () => request.url === '/break' && response.destroy());
    });
    const post = sender();
    expect(await post(`${url}/flood`, 600_000)).toEqual({ statusCode: 200, excerpt: '€'.repeat(341) });
    expect(await post(`${url}/trickle`, 600_000)).toEqual({ statusCode: 200, excerpt: 'a' });
    expect(await post(`${url}/break`, 600_000)).toEqual({ statusCode: 200, excerpt: 'a' });
    await Promise.all(closed);
  });

  it('passes on a redirect and Retry-After, and skips early hints', async () => {
    const url = await serve((_request, response) => {
      response.writeEarlyHints({ link: '</a>; rel=preload' });
      response.writeHead(307, { location: '/elsewhere', 'RETRY-AFTER': '3' }).end();
    });
    expect(await sender()(url)).toEqual({ statusCode: 307, excerpt: '', retryAfterMs: 3_000 });
  });

  it.each(['http', 'https'])('skips a 100 Continue that it did not ask for, over %s', async (scheme) => {
    const sockets = new Set<unknown>();
    const listener: http.RequestListener = (request, response) => {
      sockets.add(request.socket);
      request.socket.write('HTTP/1.1 100 Continue\r\n\r\n'.repeat(2));
      ok(request, response);
    };
    const port = await listen(
      scheme === 'https' ? https.createServer(serverTls, listener) : http.createServer(listener),
    );
    const post = sender({ tls: { ca: pem('ca.pem') } });
    const url = `${scheme}://partner.test:${port}`;
    expect([await post(url), await post(url), sockets.size]).toEqual([OK, OK, 1]);
  });

  it('takes the status of a reply with large headers', async () => {
    const url = await serve((_request, response) => response.setHeader('set-cookie', 'a'.repeat(60_000)).end('ok'));
    expect(await sender()(url)).toEqual(OK);
  });

  it('times out at any stage, says which, and closes the socket', async () => {
    const closed: Promise<unknown>[] = [];
    const port = await listen(net.createServer((socket) => closed.push(once(socket.resume(), 'close'))));
    records['slow.test'] = 'hangs';
    const post = sender();
    const urls = ['http://slow.test', 'https://127.0.0.1', 'http://127.0.0.1'];
    expect(await Promise.all(urls.map((url) => post(`${url}:${port}`, 500)))).toEqual(
      [/DNS/, /TLS handshake/, /did not answer/].map((cause) => failure('timeout', cause)),
    );
    expect(await Promise.all(closed)).toHaveLength(2);
  });

  it('names other failures, without the address behind a name', async () => {
    const post = sender();
    const notHttp = await listen(net.createServer((socket) => socket.once('data', () => socket.end('SSH-2.0\r\n'))));
    const refused = await post(`http://partner.test:${await closedPort()}`);
    expect(refused).toEqual(failure('refused', /^partner.test:\d+ refused/));
    expect(JSON.stringify(refused)).not.toContain('127.0.0.1');
    expect(await post('http://unknown.test')).toEqual(failure('dns', /unknown.test.*no address/));
    expect(await post(`http://127.0.0.1:${notHttp}`)).toEqual(failure('network', /HTTP\/1.1/));
    expect(await post(`https://127.0.0.1:${notHttp}`)).toEqual(failure('tls', /does not speak TLS/));
  });

  it('lets slow names take one thread in all, and resolves other names meanwhile', async () => {
    const port = await listen(http.createServer(ok));
    const post = sender();
    for (let index = 0; index < 20; index++) {
      records[`slow${index}.test`] = 'hangs';
      void post(`http://slow${index}.test:${port}`);
    }
    expect(await post(`http://partner.test:${port}`)).toEqual(OK);
    const fromHostsFile = post(`http://in-hosts-file.test:${port}`);
    expect(await post(`http://other.test:${port}`)).toEqual(OK);
    expect(resolver.systemLookups).toEqual(['slow0.test']);
    resolver.endHanging();
    expect(await fromHostsFile).toEqual(OK);
  });

  describe('while the system resolver is busy', () => {
    const nameServers = dns.promises.Resolver.prototype;
    let post: ReturnType<typeof sender>;
    let port: number;

    beforeEach(async () => {
      port = await listen(http.createServer(ok));
      records['slow.test'] = 'hangs';
      post = sender({ allowNetworks: ['127.0.0.0/8', '::1/128'] });
      void post(`http://slow.test:${port}`);
    });

    it('waits for the address family that answers later', async () => {
      records['partner.test'] = ['::1'];
      jest.spyOn(nameServers, 'resolve4').mockImplementation(() => sleep(200, ['127.0.0.1']) as never);
      expect(await post(`http://partner.test:${port}`)).toEqual(OK);
    });

    it.each([
      ['in-hosts-file.test', 'ECONNREFUSED'],
      ['in-hosts-file.test', 'EREFUSED'],
      ['billing', 'ESERVFAIL'],
    ])('still finds %s when the name servers give %s', async (name, code) => {
      records.billing = ['127.0.0.1'];
      for (const method of ['resolve4', 'resolve6'] as const) {
        jest.spyOn(nameServers, method).mockImplementation(() => {
          setImmediate(resolver.endHanging);
          return Promise.reject(Object.assign(new Error(code), { code }));
        });
      }
      expect(await post(`http://${name}:${port}`)).toEqual(OK);
    });
  });

  it('looks a name up once for many connections', async () => {
    const port = await listen(http.createServer((_, response) => response.setHeader('connection', 'close').end('ok')));
    const post = sender();
    const burst = () => Promise.all(Array.from({ length: 10 }, () => post(`http://partner.test:${port}`)));
    expect([...(await burst()), ...(await burst())]).toEqual(Array(20).fill(OK));
    expect(resolver.systemLookups).toEqual(['partner.test']);
  });

  it('verifies certificates, trusts a custom CA and shows a client certificate', async () => {
    const server = https.createServer({ ...serverTls, ca: pem('ca.pem'), requestCert: true }, (request, response) => {
      const socket = request.socket as TLSSocket;
      response.end(`${socket.servername} ${socket.getPeerCertificate().subject.CN}`);
    });
    const port = await listen(server);
    const url = `https://partner.test:${port}`;
    const post = sender({ tls: { ca: pem('ca.pem'), cert: pem('client.pem'), key: pem('client.key') } });
    expect(await post(url)).toEqual({ statusCode: 200, excerpt: 'partner.test sender' });
    expect(await post(`https://127.0.0.1:${port}`)).toEqual({ statusCode: 200, excerpt: 'false sender' });
    expect(await post(`https://other.test:${port}`)).toEqual(failure('tls', /another name/));
    expect(await sender()(url)).toEqual(failure('tls', /trusted authority/));
    expect(await sender({ tls: { ca: [Buffer.from(pem('ca.pem'))] } })(url)).toHaveProperty(
      'error',
      expect.stringMatching(/client cert/),
    );
  });

  it.each(['http', 'https'])('tunnels through an %s proxy, and still applies the policy', async (scheme) => {
    const port = await listen(https.createServer(serverTls, ok));
    const proxy = await startProxy(scheme === 'https' ? https.createServer(serverTls) : undefined);
    records['inner.test'] = ['127.0.0.1', '127.0.0.2'];
    delete records['partner.test'];
    const post = sender({
      proxy: `${scheme}://me:p%40ss@127.0.0.1:${proxy.port}`,
      allowNetworks: ['127.0.0.2/32'],
      tls: { ca: pem('ca.pem') },
    });
    expect(await post(`https://partner.test:${port}`)).toEqual(OK);
    expect(await post(`https://inner.test:${port}`)).toMatchObject({ errorCode: 'blocked-address' });
    expect(await post(`https://127.0.0.1:${port}`)).toMatchObject({ errorCode: 'blocked-address' });
    expect(proxy.tunnels.map(({ url, headers }) => [url, headers['proxy-authorization']])).toEqual([
      [`partner.test:${port}`, `Basic ${btoa('me:p@ss')}`],
    ]);
  });

  it.each<[NetworkOptions, string]>([
    [{ proxy: 'socks5://me:hunter2@proxy.test' }, 'outbound.proxy'],
    [{ proxy: 'hunter2' }, 'outbound.proxy'],
    [{ tls: { ca: '/etc/hunter2.pem' } }, 'outbound.tls.ca'],
    [{ tls: { key: 'hunter2' } }, 'both cert and key'],
    [{ tls: { cert: pem('client.pem'), key: pem('server.key'), passphrase: 'hunter2' } }, 'matching pair'],
  ])('refuses bad options %# without showing them', (options, cause) => {
    const error = thrownBy(() => sender(options));
    expect(error).toBeInstanceOf(WebhookConfigError);
    expect(error.message).toContain(cause);
    expect(error.message).not.toContain('hunter2');
  });

  it('ends requests at every stage on close', async () => {
    const closed: Promise<unknown>[] = [];
    const server = net.createServer((socket) => closed.push(new Promise((done) => socket.resume().on('close', done))));
    const port = await listen(server);
    records['slow.test'] = 'hangs';
    const post = sender();
    const answers = ['http://slow.test', 'https://127.0.0.1', 'http://127.0.0.1'].map((url) => post(`${url}:${port}`));
    while (closed.length < 2) await once(server, 'connection');
    await post.close();
    answers.push(post(`http://127.0.0.1:${port}`));
    expect(await Promise.all(answers)).toEqual(Array(4).fill(failure('network', /shut down/)));
    await Promise.all(closed);
  });
});
