import { once } from 'node:events';
import net, { type Socket } from 'node:net';
import tls from 'node:tls';
import { hostOf, type AddressPolicy } from './address-policy.js';
import type { NetworkOptions } from './contract.js';
import { tlsFailure } from './failures.js';
import { ProxyTunnel } from './proxy-tunnel.js';
import { secureContextOf } from './secure-context.js';

const NEXT_ADDRESS_MS = 250;
const ADDRESSES_PER_FAMILY = 4;

export type Stage = 'lookup' | 'connect' | 'handshake' | 'reply';

const ignore = (): void => {};

/** The only place that opens sockets, so every one has passed the address policy. */
export class Dialer {
  private readonly secureContext: tls.SecureContext;
  private readonly proxy?: ProxyTunnel;

  constructor(
    options: NetworkOptions,
    private readonly policy: AddressPolicy,
  ) {
    this.secureContext = secureContextOf(options.tls);
    if (options.proxy !== undefined) this.proxy = new ProxyTunnel(options.proxy, this.secureContext);
  }

  async dial(url: URL, signal: AbortSignal, progress: { stage: Stage }): Promise<Socket> {
    const secure = url.protocol === 'https:';
    const port = Number(url.port || (secure ? 443 : 80));
    progress.stage = 'lookup';
    const addresses = await (this.proxy ? this.policy.checkBeforeProxy(url) : this.policy.addressesToDial(url));
    signal.throwIfAborted();

    progress.stage = 'connect';
    const opening = this.proxy?.open(`${url.hostname}:${port}`, signal) ?? connectToAny(addresses!, port, signal);
    const socket = await opening.catch((error: unknown) => {
      // The endpoint may have moved.
      this.policy.names.forget(hostOf(url));
      throw error;
    });
    socket.setNoDelay(true).on('error', ignore);
    if (!secure) return socket;

    progress.stage = 'handshake';
    return this.handshake(socket, url, signal);
  }

  private async handshake(socket: Socket, url: URL, signal: AbortSignal): Promise<Socket> {
    const host = hostOf(url).replace(/\.$/, '');
    const secured = tls.connect({
      socket,
      host,
      servername: net.isIP(host) ? undefined : host,
      secureContext: this.secureContext,
      ALPNProtocols: ['http/1.1'],
    });
    try {
      await once(secured.on('error', ignore), 'secureConnect', { signal });
      return secured;
    } catch (error) {
      secured.destroy();
      throw tlsFailure(error, url.host);
    }
  }
}

/**
 * Starts on the next address when one fails or stays silent, and takes the first that connects. Node's own
 * `autoSelectFamily` abandons the earlier attempt at that point, which fails endpoints that are merely far away.
 */
function connectToAny(addresses: string[], port: number, signal: AbortSignal): Promise<Socket> {
  const untried = alternateFamilies(addresses);
  const trying = new Set<Socket>();
  let timer: NodeJS.Timeout | undefined;
  let reported: NodeJS.ErrnoException | undefined;

  return new Promise((resolve, reject) => {
    const stop = (): void => {
      clearTimeout(timer);
      signal.removeEventListener('abort', giveUp);
      for (const socket of trying) socket.destroy();
      trying.clear();
    };
    const giveUp = (): void => {
      stop();
      reject(reported ?? new Error('Aborted'));
    };
    const tryNext = (): void => {
      clearTimeout(timer);
      const host = untried.shift();
      if (!host) return trying.size === 0 ? giveUp() : undefined;
      const socket = net.connect({ host, port });
      trying.add(socket);
      socket.once('connect', () => {
        trying.delete(socket);
        stop();
        resolve(socket);
      });
      socket.on('error', (error) => {
        if (!trying.delete(socket)) return;
        // A refusal says more than the "unreachable" of a family that this host has no route for.
        if (reported?.code !== 'ECONNREFUSED') reported = error;
        tryNext();
      });
      if (untried.length > 0) timer = setTimeout(tryNext, NEXT_ADDRESS_MS);
    };
    signal.addEventListener('abort', giveUp);
    tryNext();
  });
}

function alternateFamilies(addresses: string[]): string[] {
  const preferred = net.isIP(addresses[0]!);
  const first = addresses.filter((address) => net.isIP(address) === preferred);
  const second = addresses.filter((address) => net.isIP(address) !== preferred);
  return Array.from({ length: ADDRESSES_PER_FAMILY }, (_, index) => [first[index], second[index]])
    .flat()
    .filter((address) => address !== undefined);
}
