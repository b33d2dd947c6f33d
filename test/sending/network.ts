import { jest } from '@jest/globals';
import dns from 'node:dns';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import http from 'node:http';
import net from 'node:net';

export const pem = (name: string) => readFileSync(new URL(`./certificates/${name}`, import.meta.url), 'utf8');
export const serverTls = { cert: pem('server.pem'), key: pem('server.key') };
export const ok: http.RequestListener = (request, response) =>
  void request.resume().on('end', () => response.end('ok'));

const stops: (() => void)[] = [];

/** Starts a server on loopback and gives its port. `stopServers` ends it with its connections. */
export async function listen(server: net.Server) {
  const sockets = new Set<net.Socket>();
  server.on('connection', (socket) => sockets.add(socket.on('error', () => {})));
  stops.push(() => {
    server.close();
    sockets.forEach((socket) => socket.destroy());
  });
  await once(server.listen({ port: 0, host: '127.0.0.1', backlog: 4_096 }), 'listening');
  return (server.address() as net.AddressInfo).port;
}

export function stopServers() {
  stops.splice(0).forEach((stop) => stop());
}

/** A loopback port that nothing listens on. */
export async function closedPort() {
  const port = await listen(net.createServer());
  stops.pop()!();
  return port;
}

/** A CONNECT proxy that leads to the asked port on loopback, whatever the asked host. */
export async function startProxy(server: http.Server = http.createServer(), status = 200) {
  const tunnels: http.IncomingMessage[] = [];
  server.on('connect', (request, socket) => {
    tunnels.push(request);
    if (status !== 200) return void socket.end(`HTTP/1.1 ${status} No\r\n\r\n`);
    const target = net.connect(Number(request.url!.split(':').pop()), '127.0.0.1', () => {
      socket.write('HTTP/1.1 200 OK\r\n\r\n');
      socket.pipe(target).pipe(socket);
    });
    target.on('error', () => socket.destroy());
    socket.on('close', () => target.destroy());
  });
  return { port: await listen(server), tunnels };
}

type Records = Record<string, string[] | 'hangs'>;

/** Answers look-ups from tables, so that none leaves the machine. `hosts` is known to the system resolver alone. */
export function mockDns(records: Records, hosts: Records = {}) {
  const notFound = () => Object.assign(new Error('not found'), { code: 'ENOTFOUND' });
  const hanging: (() => void)[] = [];
  const systemLookups: string[] = [];
  jest.spyOn(dns, 'lookup').mockImplementation(((name: string, ...rest: unknown[]) => {
    const done = rest.pop() as (...result: unknown[]) => void;
    const options = Object(rest[0]) as dns.LookupOptions;
    const local = net.isIP(name) ? [name] : name === 'localhost' ? ['127.0.0.1'] : undefined;
    if (!local) systemLookups.push(name);
    const found = local ?? hosts[name] ?? records[name];
    if (found === 'hangs') return void hanging.push(() => done(notFound()));
    if (!found) return process.nextTick(done, notFound());
    const all = found.map((address) => ({ address, family: net.isIP(address) }));
    process.nextTick(done, null, ...(options.all ? [all] : [all[0]!.address, all[0]!.family]));
  }) as never);
  for (const family of [4, 6] as const) {
    jest.spyOn(dns.promises.Resolver.prototype, `resolve${family}`).mockImplementation((async (name: string) => {
      const found = records[name] ?? [];
      if (found === 'hangs') return new Promise(() => {});
      const addresses = found.filter((address) => net.isIP(address) === family);
      return addresses.length > 0 ? addresses : Promise.reject(notFound());
    }) as never);
  }
  return { systemLookups, endHanging: () => hanging.splice(0).forEach((end) => end()) };
}
