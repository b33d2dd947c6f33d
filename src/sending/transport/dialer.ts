import { once } from 'node:events';
import net, { type Socket } from 'node:net';
import tls from 'node:tls';
import { hostOf, type AddressPolicy } from './address-policy.js';
import { connectToAny, type BorrowSocket } from './connect-to-any.js';
import type { NetworkOptions } from './contract.js';
import { tlsFailure } from './failures.js';
import { ProxyTunnel } from './proxy-tunnel.js';
import { secureContextOf } from './secure-context.js';
import { senderFaultOf } from './sender-fault.js';

export type Stage = 'lookup' | 'proxy' | 'connect' | 'handshake' | 'reply';

const ignore = (): void => {};

/** The only place that opens sockets, so every one has passed the address policy. */
export class Dialer {
  private readonly secureContext: tls.SecureContext;
  private readonly proxy?: ProxyTunnel;

  constructor(
    options: NetworkOptions,
    private readonly policy: AddressPolicy,
    private readonly borrowSocket: (url: URL) => ReturnType<BorrowSocket>,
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

    progress.stage = this.proxy ? 'proxy' : 'connect';
    const opening =
      this.proxy?.open(`${url.hostname}:${port}`, signal, () => (progress.stage = 'connect')) ??
      connectToAny(addresses!, port, signal, () => this.borrowSocket(url));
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
      throw senderFaultOf(error) ?? tlsFailure(error, url.host);
    }
  }
}
