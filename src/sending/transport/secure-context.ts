import { X509Certificate } from 'node:crypto';
import { readFileSync } from 'node:fs';
import tls, { type SecureContext } from 'node:tls';
import { WebhookConfigError } from '../../common/errors.js';
import type { NetworkOptions } from './contract.js';
import { codeOf } from './failures.js';

/** One context serves every connection: building one with its own roots takes tens of milliseconds. */
export function secureContextOf(options: NetworkOptions['tls']): SecureContext {
  const { ca = [], ...identity } = options ?? {};
  const context = contextWith(identity);
  const authorities = [ca].flat();
  authorities.forEach(checkAuthority);
  if (authorities.length === 0) return context;
  // Node's `ca` option replaces the host's trust, and no call lists all of that: OpenSSL's store is read on demand.
  const native = context.context as { addCACert(pem: string | Buffer): void };
  for (const pem of [...authorities, ...forgottenAuthorities()]) native.addCACert(pem);
  return context;
}

function contextWith({ cert, key, passphrase }: NonNullable<NetworkOptions['tls']>): SecureContext {
  if (!cert !== !key) {
    throw new WebhookConfigError(
      'outbound.tls needs both cert and key for a client certificate. Give both or neither.',
    );
  }
  try {
    return tls.createSecureContext({ cert, key, passphrase });
  } catch (error) {
    throw new WebhookConfigError(
      `outbound.tls.cert and key cannot be used (${codeOf(error)}). Give the PEM text of a matching pair, not file names, and the passphrase if the key has one.`,
    );
  }
}

/** Older versions of Node leave NODE_EXTRA_CA_CERTS out of a context that is added to. */
function forgottenAuthorities(): Buffer[] {
  const file = process.env.NODE_EXTRA_CA_CERTS;
  if (!file || 'getCACertificates' in tls) return [];
  try {
    return [readFileSync(file)];
  } catch {
    // Node has warned of this file at its start, and runs without it.
    return [];
  }
}

/** Node skips what it cannot read in `ca`, and every delivery would then fail far from the cause. */
function checkAuthority(pem: string | Buffer): void {
  try {
    new X509Certificate(pem.toString());
  } catch {
    throw new WebhookConfigError('outbound.tls.ca is not a certificate. Give its PEM text, not a file name.');
  }
}
