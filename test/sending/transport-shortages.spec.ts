import { jest } from '@jest/globals';
import dns from 'node:dns';
import fs from 'node:fs';
import http from 'node:http';
import https from 'node:https';
import net from 'node:net';
import os from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { waitFor } from '../support/wait-for.js';
import { closedPort, listen, mockDns, ok, serverTls, startProxy, stopServers } from './network.js';
import { closeSenders, failure, OK, sender, useSenderProcesses } from './transport-rig.js';

const senderProcess = useSenderProcesses();
const times = <Item>(length: number, make: (index: number) => Item) =>
  Array.from({ length }, (_, index) => make(index));
const rejected = (cause: RegExp) => ({ rejected: expect.stringMatching(cause) });

afterEach(async () => {
  await closeSenders();
  stopServers();
  jest.restoreAllMocks();
});

describe('under ulimit -n 256', () => {
  const host = { descriptors: 256 };

  /** One server for any number of origins, since every name under localhost is loopback. It holds requests to /hang. */
  async function endpoints() {
    const hanging: http.ServerResponse[] = [];
    const seen = { connections: 0 };
    const server = http.createServer({ keepAliveTimeout: 60_000 }, (request, response) =>
      request.url!.startsWith('/hang') ? hanging.push(response) : ok(request, response),
    );
    const port = await listen(server.on('connection', () => seen.connections++));
    return { hanging, seen, url: (name: string | number, path = '') => `http://e${name}.localhost:${port}/${path}` };
  }

  it('reaches more origins than it has descriptors, closing the longest idle connections', async () => {
    const { url, seen } = await endpoints();
    const { post, takeDescriptors } = await senderProcess(host);
    for (let round = 0; round < 8; round++) {
      const urls = [url('regular'), ...times(50, (index) => url(`${round}-${index}`))];
      expect(await post(urls)).toEqual(urls.map(() => OK));
    }
    expect(seen.connections).toBe(401);
    expect(await takeDescriptors()).toBeGreaterThan(90);
  });

  it.each<[string, (index: number) => [string | number, string]]>([
    ['ten requests each', (index) => [Math.floor(index / 10), 'hang']],
    ['one origin', (index) => ['dead', `hang/${index}`]],
  ])('serves a new endpoint beside hanging ones with %s', async (_name, target) => {
    const { url, hanging } = await endpoints();
    const { post, takeDescriptors, freeDescriptors } = await senderProcess(host);
    const outcomes = post(times(400, (index) => url(...target(index))));
    // Once this later request has waited in vain, so have all the others.
    expect(await post([url(...target(0))])).toEqual([rejected(/No socket/)]);
    expect(await post(times(10, () => url('healthy')))).toEqual(times(10, () => OK));
    expect(await takeDescriptors()).toBeGreaterThan(90);
    await freeDescriptors();

    hanging.forEach((response) => response.end('ok'));
    const refused = (await outcomes).filter((outcome) => 'rejected' in outcome);
    expect(refused).toEqual(times(400 - hanging.length, () => rejected(/No socket came free.*ulimit -n/)));
  });

  it('serves an endpoint that has answered before, beside any number of hanging origins', async () => {
    const { url, hanging } = await endpoints();
    const { post } = await senderProcess(host);
    await post([url('healthy')], 60_000, 2);
    void post(times(400, (index) => url(index, 'hang')));
    await waitFor(() => hanging.length > 100);
    expect(await post([url('healthy')], 60_000, 20)).toEqual([OK]);
    expect(hanging.length).toBeLessThan(128);
  });

  it('makes room for new endpoints once the hanging ones are known', async () => {
    const { url, hanging } = await endpoints();
    const { post } = await senderProcess(host);
    const dead = times(200, (index) => url(index, 'hang'));
    await post(dead.slice(0, 100), 1_100);
    await post(dead.slice(100), 1_100);
    const before = hanging.length;
    void post(dead);
    await waitFor(() => hanging.length - before >= 80);
    expect(await post([url('new')])).toEqual([OK]);
  });

  it('starts the timeout only when the request has a socket', async () => {
    const { url, hanging } = await endpoints();
    const { post } = await senderProcess(host);
    // An unknown URL may hold one socket and a quarter of the budget.
    void post(times(33, () => url('busy', 'hang')));
    await waitFor(() => hanging.length === 33);
    const waiting = post([url('busy', 'hang')], 300);
    await sleep(500);
    expect(hanging).toHaveLength(33);
    const freedAt = performance.now();
    hanging[0]!.end();
    const [outcome] = await waiting;
    // On a stalled machine the wait may run out first.
    expect(outcome).toEqual('rejected' in outcome! ? rejected(/No socket/) : failure('timeout', /300 ms/));
    if (!('rejected' in outcome!)) expect(performance.now() - freedAt).toBeGreaterThan(250);
  });

  it('rejects while the app holds every descriptor, and recovers', async () => {
    const { url } = await endpoints();
    const { post, takeDescriptors, freeDescriptors } = await senderProcess(host);
    await takeDescriptors();
    expect(await post([url(1), 'http://partner.invalid'])).toEqual(times(2, () => rejected(/ulimit -n.*EMFILE/)));
    await freeDescriptors();
    expect(await post([url(1)])).toEqual([OK]);
  });

  it('gives its idle sockets up when descriptors run out', async () => {
    const { url } = await endpoints();
    const { post, takeDescriptors } = await senderProcess(host);
    await post(times(20, url));
    const taken = await takeDescriptors();
    expect(await post([url('new')])).toEqual([rejected(/EMFILE/)]);
    expect(await takeDescriptors()).toBe(taken + 20);
  });
});

describe('a connection that fails on this host', () => {
  /** Fails each connection with its address's code. */
  function failConnections(codes: Record<string, string>) {
    mockDns({ 'partner.test': Object.keys(codes) });
    jest
      .spyOn(net, 'connect')
      .mockImplementation((({ host }: { host: string }) =>
        new net.Socket().destroy(
          Object.assign(new Error('failed'), { code: codes[host], address: host, syscall: 'connect' }),
        )) as never);
    return sender({ allowNetworks: ['127.0.0.0/8', '::1/128'] })('http://partner.test');
  }

  it.each(['ENFILE', 'ENOBUFS', 'ENOMEM', 'EADDRNOTAVAIL', 'EADDRINUSE', 'EAGAIN'])('rejects for %s', async (code) => {
    const codes = { '127.0.0.1': 'ECONNREFUSED', '127.0.0.2': code, '127.0.0.3': 'ENETUNREACH' };
    await expect(failConnections(codes)).rejects.toThrow(code);
  });

  it.each(['EMFILE', 'EAI_MEMORY'])('rejects for %s in a look-up', async (code) => {
    jest
      .spyOn(dns, 'lookup')
      .mockImplementation(((_name: string, _options: unknown, done: (error: Error) => void) =>
        done(Object.assign(new Error('failed'), { code }))) as never);
    await expect(sender()('http://partner.test')).rejects.toThrow(code);
  });

  it('tells having no port from having no IPv6', async () => {
    const interfaces = jest.spyOn(os, 'networkInterfaces');
    interfaces.mockReturnValue({ lo: [{ family: 'IPv4', internal: true }] } as never);
    expect(await failConnections({ '::1': 'EADDRNOTAVAIL' })).toEqual(failure('network', /EADDRNOTAVAIL/));
    interfaces.mockReturnValue({ lo: [{ family: 'IPv6', internal: true, scopeid: 0 }] } as never);
    await expect(failConnections({ '::1': 'EADDRNOTAVAIL' })).rejects.toThrow(/no free local port/);
  });
});

describe('the proxy', () => {
  const through = (port: number, scheme = 'http', timeoutMs = 20_000) =>
    sender({ proxy: `${scheme}://me:hunter2@127.0.0.1:${port}` })('https://127.0.0.1:1', timeoutMs);

  it("is the sender's fault when it is down, untrusted, silent or refuses the credentials", async () => {
    const unusable = (cause: string) => new RegExp(`^outbound.proxy cannot be used \\(.*${cause}(?!.*hunter2)`);
    await expect(through(await closedPort())).rejects.toThrow(unusable('ECONNREFUSED'));
    await expect(through(await listen(https.createServer(serverTls)), 'https')).rejects.toThrow(unusable('VERIFY'));
    await expect(through(await listen(net.createServer()), 'https', 200)).rejects.toThrow(unusable('timed out'));
    await expect(through((await startProxy(undefined, 407)).port)).rejects.toThrow(unusable('407'));
  });

  it("passes on the endpoint's failure when it cannot reach that", async () => {
    expect(await through((await startProxy(undefined, 502)).port)).toEqual(failure('network', /proxy answered 502/));
    const hangsUp = net.createServer((socket) => socket.once('data', () => socket.end()));
    expect(await through(await listen(hangsUp))).toEqual(failure('network', /proxy hung up/));
    expect(await through(await listen(net.createServer()), 'http', 2_000)).toMatchObject({ errorCode: 'timeout' });
  });
});

it('counts a socket for each silent address, and reaches a later one without any to spare', async () => {
  const port = await listen(http.createServer(ok));
  mockDns({ 'partner.test': ['127.0.0.2', '127.0.0.1'] });
  const connect = net.connect;
  const silent: net.Socket[] = [];
  let mostSilent = 0;
  jest.spyOn(net, 'connect').mockImplementation(((target: net.TcpNetConnectOpts) => {
    if (target.host === '127.0.0.2') return silent[silent.push(new net.Socket()) - 1];
    mostSilent = Math.max(mostSilent, silent.filter(({ destroyed }) => !destroyed).length);
    return connect(target);
  }) as never);
  jest.spyOn(fs, 'readFileSync').mockReturnValueOnce('Max open files  2  2  files');
  expect(await sender()(`http://partner.test:${port}`)).toEqual(OK);
  expect([silent.length, mostSilent]).toEqual([1, 0]);
});
