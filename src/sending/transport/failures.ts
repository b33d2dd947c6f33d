import { messageOf } from '../../common/errors.js';
import type { Answer, DeliveryErrorCode } from './contract.js';

/** A failure whose message is already written for the endpoint's owner. */
export class TransportError extends Error {
  constructor(
    readonly errorCode: DeliveryErrorCode,
    message: string,
  ) {
    super(message);
  }
}

const INCOMPLETE_CHAIN = 'its certificate is not signed by a trusted authority. Serve the full chain from a public one';
const TLS_CAUSES: Record<string, string> = {
  CERT_HAS_EXPIRED: 'its certificate has expired. Renew it',
  CERT_NOT_YET_VALID: 'its certificate is not valid yet. Check its dates',
  DEPTH_ZERO_SELF_SIGNED_CERT: 'its certificate is self-signed. Use one from a public authority',
  SELF_SIGNED_CERT_IN_CHAIN: INCOMPLETE_CHAIN,
  UNABLE_TO_GET_ISSUER_CERT_LOCALLY: INCOMPLETE_CHAIN,
  UNABLE_TO_VERIFY_LEAF_SIGNATURE: INCOMPLETE_CHAIN,
  ERR_TLS_CERT_ALTNAME_INVALID: 'its certificate is for another name. Use one that covers the host in the URL',
  ERR_SSL_WRONG_VERSION_NUMBER: 'that port does not speak TLS. Check the port in the URL',
  ERR_SSL_TLSV13_ALERT_CERTIFICATE_REQUIRED: 'it asks for a client certificate that the sender does not have',
};
const CLOSED_CODES = new Set(['ECONNRESET', 'EPIPE', 'ECONNABORTED', 'UND_ERR_SOCKET']);

/** Node's own messages name the addresses dialled, which are not the customer's to see. Its codes do not. */
export function codeOf(error: unknown): string {
  const { code } = Object(error) as { code?: unknown };
  return typeof code === 'string' ? code : messageOf(error);
}

export function closedByPeer(error: unknown): boolean {
  return CLOSED_CODES.has(codeOf(error));
}

export function tlsFailure(error: unknown, host: string): TransportError {
  const code = codeOf(error);
  const cause = TLS_CAUSES[code] ?? 'the handshake did not succeed. Check its certificate and that it offers TLS 1.2+';
  return new TransportError('tls', `TLS with ${host} failed: ${cause} (${code}).`);
}

export function failureAnswer(error: unknown, url: URL): Answer {
  const { errorCode, message } = error instanceof TransportError ? error : explain(error, url);
  return { errorCode, error: message };
}

function explain(error: unknown, { host, protocol }: URL): TransportError {
  const code = codeOf(error);
  if (code.startsWith('ERR_SSL_')) return tlsFailure(error, host);
  if (code === 'ECONNREFUSED') {
    return new TransportError('refused', `${host} refused the connection. Check that a server listens on that port.`);
  }
  if (code === 'ETIMEDOUT') {
    return new TransportError('timeout', `The connection to ${host} timed out. Check its firewall.`);
  }
  if (closedByPeer(error)) {
    // TLS 1.3 turns a client away only after the handshake, and its alert is often lost in the reset.
    const hint = protocol === 'https:' ? ', and whether it asks for a client certificate' : '';
    return new TransportError('reset', `${host} closed the connection without a valid answer. Check its logs${hint}.`);
  }
  const isSystemError = 'syscall' in Object(error);
  return new TransportError('network', `The request to ${host} failed: ${isSystemError ? code : messageOf(error)}.`);
}
