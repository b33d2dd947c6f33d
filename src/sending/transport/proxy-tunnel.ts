import { once } from 'node:events';
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { isIP, type Socket } from 'node:net';
import { unescape } from 'node:querystring';
import type { SecureContext } from 'node:tls';
import { WebhookConfigError } from '../../common/errors.js';
import { hostOf } from './address-policy.js';
import { closedByPeer, codeOf, TransportError } from './failures.js';
import { SenderFault, senderFaultOf } from './sender-fault.js';

const PROXY_AUTHENTICATION_REQUIRED = 407;

/**
 * Opens CONNECT tunnels through the operator's proxy. One that is out of reach or turns the sender away is the sender's
 * fault. What it does when asked for an endpoint counts as that endpoint's failure, so those errors never name the proxy.
 */
export class ProxyTunnel {
  private readonly url: URL;
  private readonly credentials: Record<string, string> = {};

  constructor(
    proxy: string,
    private readonly secureContext: SecureContext,
  ) {
    const url = URL.parse(proxy);
    if (url?.protocol !== 'http:' && url?.protocol !== 'https:') {
      throw new WebhookConfigError(
        "outbound.proxy must be an http or https URL, such as 'http://user:password@proxy.internal:3128'.",
      );
    }
    this.url = url;
    if (url.username || url.password) {
      const pair = Buffer.from(unescape(`${url.username}:${url.password}`));
      this.credentials['proxy-authorization'] = `Basic ${pair.toString('base64')}`;
    }
  }

  async open(authority: string, signal: AbortSignal, onReached: () => void): Promise<Socket> {
    const host = hostOf(this.url);
    const options = {
      host,
      port: this.url.port,
      servername: isIP(host) ? '' : host,
      secureContext: this.secureContext,
      method: 'CONNECT',
      path: authority,
      headers: { host: authority, ...this.credentials },
      agent: false,
      signal,
    };
    const secure = this.url.protocol === 'https:';
    const request = (secure ? https : http).request(options).end();
    let reached = false;
    request.once('socket', (socket) =>
      socket.once(secure ? 'secureConnect' : 'connect', () => {
        reached = true;
        onReached();
      }),
    );
    const [{ statusCode = 0 }, socket] = (await once(request, 'connect').catch((error: unknown) => {
      if (!reached || !closedByPeer(error)) throw senderFaultOf(error) ?? unusableProxy(codeOf(error));
      throw new TransportError('network', `The sender's proxy hung up when asked for ${authority}.`);
    })) as [IncomingMessage, Socket];
    if (statusCode >= 200 && statusCode < 300) return socket;
    socket.destroy();
    if (statusCode === PROXY_AUTHENTICATION_REQUIRED) throw unusableProxy(`it answered ${statusCode}`);
    throw new TransportError('network', `The sender's proxy answered ${statusCode} when asked for ${authority}.`);
  }
}

export function unusableProxy(cause: string): SenderFault {
  return new SenderFault(`outbound.proxy cannot be used (${cause}). Check that it runs, and its URL and credentials.`);
}
