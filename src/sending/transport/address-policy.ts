import { isIP } from 'node:net';
import ipaddr from 'ipaddr.js';
import { WebhookConfigError, WebhookInputError } from '../../common/errors.js';
import { RefusedUrlError } from '../endpoints/refused-url.js';
import type { NetworkOptions } from './contract.js';
import { codeOf, TransportError } from './failures.js';
import { isUnknownName, NameResolver, within } from './name-resolver.js';
import { senderFaultOf } from './sender-fault.js';

type Address = ipaddr.IPv4 | ipaddr.IPv6;
type Network = [Address, number];

const MAX_URL_LENGTH = 2_048;
/** For look-ups that only advise: at registration, and before a proxy resolves the name itself. */
const ADVISORY_LOOKUP_MS = 1_000;
const LOCALHOST = /(^|\.)localhost\.?$/;
const LOOPBACK = ['127.0.0.1', '::1'];
const GLOBAL_IPV6 = ipaddr.parseCIDR('2000::/3');
const NAT64 = ipaddr.parseCIDR('64:ff9b::/96');
/** Azure serves each machine's platform agent at this address from public space. */
const AZURE_PLATFORM = ipaddr.parseCIDR('168.63.129.16/32');

/** The host of a URL as sockets take it: an IPv6 literal has no brackets. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, '');
}

/** Decides where deliveries may go: https and public addresses, plus what the options open. */
export class AddressPolicy {
  readonly names = new NameResolver();
  private readonly allowHttp: boolean;
  private readonly opened: Network[];

  constructor({ allowHttp, allowNetworks = [] }: NetworkOptions) {
    if (!Array.isArray(allowNetworks)) {
      throw new WebhookConfigError("outbound.allowNetworks must be a list of CIDR ranges, such as ['10.2.0.0/16'].");
    }
    this.allowHttp = allowHttp === true;
    this.opened = allowNetworks.map(parseNetwork);
  }

  /** Whether an IP address may be dialled. Anything that is not plainly an address may not. */
  allows(address: string): boolean {
    if (!isIP(address) || address.includes('%')) return false;
    // ipaddr.js reads the IPv4-compatible "::1.2.3.4" as a mapped address, which it is not.
    return this.permits(ipaddr.parse(address.replace(/^::(?=\d+\.)/, '0::')));
  }

  /** Everything that can be told from the URL alone. No error shows its credentials, path or query. */
  checkUrl(url: unknown): URL {
    const parsed = parseUrl(url);
    const refusal = this.refusalOf(parsed);
    if (refusal) throw refusal;
    return parsed;
  }

  /** For registration: also refuses a name that has only blocked addresses. One that has none yet is accepted. */
  async checkDestination(url: unknown): Promise<URL> {
    const parsed = this.checkUrl(url);
    const host = hostOf(parsed);
    const addresses = this.fixedAddresses(host) ?? (await advisory(this.names.lookUp(host)));
    if (addresses.length > 0 && !addresses.some((address) => this.allows(address))) {
      throw notPublic(host);
    }
    return parsed;
  }

  /** The addresses that a connection for this URL may dial, at least one. */
  async addressesToDial(url: URL): Promise<string[]> {
    const host = this.hostToReach(url);
    const addresses =
      this.fixedAddresses(host) ??
      (await this.names.cached(host).catch((error: unknown) => {
        throw senderFaultOf(error) ?? lookupFailure(error, host);
      }));
    const allowed = addresses.filter((address) => this.allows(address));
    if (allowed.length === 0) throw new TransportError('blocked-address', notPublic(host).reason);
    return allowed;
  }

  /** A proxy picks the address itself, so one blocked address refuses the name. It may know names that we do not. */
  async checkBeforeProxy(url: URL): Promise<void> {
    const host = this.hostToReach(url);
    const addresses = this.fixedAddresses(host) ?? (await advisory(this.names.cached(host)));
    if (!addresses.every((address) => this.allows(address))) {
      throw new TransportError('blocked-address', notPublic(host).reason);
    }
  }

  private hostToReach(url: URL): string {
    const refusal = this.refusalOf(url);
    if (refusal) throw new TransportError('blocked-address', refusal.reason);
    return hostOf(url);
  }

  private refusalOf(url: URL): RefusedUrlError | undefined {
    if (url.protocol === 'http:' && !this.allowHttp) {
      return new RefusedUrlError('The URL uses http, which is not encrypted. Use https.', 'Or set outbound.allowHttp.');
    }
    if (url.protocol !== 'https:' && url.protocol !== 'http:')
      return new RefusedUrlError('The URL must start with https://.');
    if (url.username || url.password) {
      return new RefusedUrlError(
        "The URL holds a user name or password. Remove them, and give the endpoint an 'authorization' header.",
      );
    }
    const host = hostOf(url);
    return this.fixedAddresses(host)?.length === 0 ? notPublic(host) : undefined;
  }

  /** The allowed addresses of a host that needs no look-up. */
  private fixedAddresses(host: string): string[] | undefined {
    const addresses = isIP(host) ? [host] : LOCALHOST.test(host) ? LOOPBACK : undefined;
    return addresses?.filter((address) => this.allows(address));
  }

  private permits(address: Address): boolean {
    if (address.range() === 'ipv4Mapped') return this.permits(embeddedIPv4(address));
    const opened = this.opened.some((network) => contains(network, address));
    // An IPv6-only host has to open the NAT64 prefix, and that must not open the private IPv4 ranges behind it.
    if (contains(NAT64, address)) return opened && this.permits(embeddedIPv4(address));
    return opened || isPublic(address);
  }
}

function isPublic(address: Address): boolean {
  if (address.range() !== 'unicast') return false;
  return address.kind() === 'ipv6' ? contains(GLOBAL_IPV6, address) : !contains(AZURE_PLATFORM, address);
}

function contains(network: Network, address: Address): boolean {
  return network[0].kind() === address.kind() && address.match(network);
}

function embeddedIPv4(address: Address): Address {
  return ipaddr.fromByteArray(address.toByteArray().slice(-4));
}

function parseNetwork(range: unknown): Network {
  const text = typeof range === 'string' ? range.trim() : '';
  // isIP refuses the short and octal forms, such as "10/8", that ipaddr.js would read as some other range.
  if (isIP(text.split('/')[0]!) && ipaddr.isValidCIDR(text)) return ipaddr.parseCIDR(text);
  throw new WebhookConfigError(
    `outbound.allowNetworks has ${JSON.stringify(range)}, which is not a CIDR range. Write it like '10.2.0.0/16', or '10.2.0.7/32' for one address.`,
  );
}

function parseUrl(url: unknown): URL {
  const text = url instanceof URL ? url.href : url;
  const invalid = 'The URL is not valid. Give a whole one, such as https://example.com/webhooks.';
  if (typeof text !== 'string') throw new WebhookInputError(invalid);
  if (text.length <= MAX_URL_LENGTH) {
    const parsed = URL.parse(text);
    if (!parsed) throw new WebhookInputError(invalid);
    if (parsed.href.length <= MAX_URL_LENGTH) return parsed;
  }
  throw new WebhookInputError(`The URL is too long. Shorten it to at most ${MAX_URL_LENGTH} characters once encoded.`);
}

async function advisory(lookup: Promise<string[]>): Promise<string[]> {
  return (await within(ADVISORY_LOOKUP_MS, lookup).catch(() => undefined)) ?? [];
}

/** Does not say which address a name has: that would let customers read the sender's private DNS. */
function notPublic(host: string): RefusedUrlError {
  return new RefusedUrlError(
    `${host} points to a private or reserved address. Use a public one.`,
    'Or add its range to outbound.allowNetworks.',
  );
}

function lookupFailure(error: unknown, host: string): TransportError {
  const cause = isUnknownName(error)
    ? 'it has no address. Check its spelling and its DNS records'
    : 'its name servers gave no usable answer. Check them';
  return new TransportError('dns', `The DNS look-up of ${host} failed: ${cause} (${codeOf(error)}).`);
}
