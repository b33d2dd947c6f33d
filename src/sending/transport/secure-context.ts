import { X509Certificate } from 'node:crypto';
import { createSecureContext, rootCertificates, type SecureContext } from 'node:tls';
import { WebhookConfigError } from '../../common/errors.js';
import type { NetworkOptions } from './contract.js';
import { codeOf } from './failures.js';

/** One context serves every connection: building one with its own roots takes tens of milliseconds. */
export function secureContextOf(options: NetworkOptions['tls']): SecureContext {
  const { ca = [], cert, key, passphrase } = options ?? {};
  if (!cert !== !key) {
    throw new WebhookConfigError(
      'outbound.tls needs both cert and key for a client certificate. Give both or neither.',
    );
  }
  const authorities = [ca].flat();
  authorities.forEach(checkAuthority);
  try {
    return createSecureContext({
      ca: authorities.length > 0 ? [...rootCertificates, ...authorities] : undefined,
      cert,
      key,
      passphrase,
    });
  } catch (error) {
    throw new WebhookConfigError(
      `outbound.tls.cert and key cannot be used (${codeOf(error)}). Give the PEM text of a matching pair, not file names, and the passphrase if the key has one.`,
    );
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
