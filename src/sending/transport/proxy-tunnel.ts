import { once } from 'node:events';
import http, { type IncomingMessage } from 'node:http';
import https from 'node:https';
import { isIP, type Socket } from 'node:net';
import { unescape } from 'node:querystring';
import type { SecureContext } from 'node:tls';
import { WebhookConfigError } from '../../common/errors.js';
import { hostOf } from './address-policy.js';
import { codeOf, TransportError } from './failures.js';

/** Opens CONNECT tunnels through the operator's proxy. Errors reach customers, so none names the proxy. */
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

  async open(authority: string, signal: AbortSignal): Promise<Socket> {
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
    const request = (this.url.protocol === 'https:' ? https : http).request(options).end();
    const [{ statusCode = 0 }, socket] = (await once(request, 'connect').catch((error: unknown) => {
      throw new TransportError('network', `The sender's proxy could not be reached (${codeOf(error)}).`);
    })) as [IncomingMessage, Socket];
    if (statusCode >= 200 && statusCode < 300) return socket;
    socket.destroy();
    throw new TransportError('network', `The sender's proxy answered ${statusCode} when asked for ${authority}.`);
  }
}
