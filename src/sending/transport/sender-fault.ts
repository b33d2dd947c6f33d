import { closeSync, openSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import os from 'node:os';
import { codeOf } from './failures.js';

/** A request failed for a cause on the sender's side, so it says nothing about the endpoint. For the operator's log. */
export class SenderFault extends Error {
  override name = 'SenderFault';
}

export class OutOfDescriptors extends SenderFault {}

const NO_MEMORY = 'the host is out of memory';
const NO_PORTS = 'the host has no free local port. Widen its range of ephemeral ports';
const SHORTAGES: Record<string, string> = {
  EMFILE: 'the process is out of file descriptors. Raise its limit (ulimit -n)',
  ENFILE: 'the host is out of file descriptors. Raise its limit',
  ENOBUFS: 'the host is out of network buffers',
  ENOMEM: NO_MEMORY,
  EAI_MEMORY: NO_MEMORY,
  EADDRINUSE: NO_PORTS,
  EADDRNOTAVAIL: NO_PORTS,
  EAGAIN: NO_PORTS,
};

/** The sender's fault that an error stands for, if it is one. */
export function senderFaultOf(error: unknown): SenderFault | undefined {
  if (error instanceof SenderFault) return error;
  const code = codeOf(error);
  if (code === 'UND_ERR_INVALID_ARG') return new SenderFault(`The request is not valid: ${(error as Error).message}.`);
  if (!Object.hasOwn(SHORTAGES, code) || needsMissingIPv6(error as Error)) return undefined;
  const Fault = code === 'EMFILE' || code === 'ENFILE' ? OutOfDescriptors : SenderFault;
  return new Fault(`A request could not be made: ${SHORTAGES[code]} (${code}).`);
}

/** Resolvers that cannot open a file or socket report an unknown name or a refusal, so only a trial tells the cause. */
export function checkDescriptorIsFree(): void {
  try {
    closeSync(openSync(os.devNull, 'r'));
  } catch (error) {
    const fault = senderFaultOf(error);
    if (fault) throw fault;
  }
}

/** Linux gives one code both for having no port left and for having no IPv6 address to connect from. */
function needsMissingIPv6({ code, address = '' }: Error & { code?: string; address?: string }): boolean {
  if (code !== 'EADDRNOTAVAIL' || !isIPv6(address)) return false;
  try {
    return !Object.values(os.networkInterfaces())
      .flat()
      .some((own) => own?.family === 'IPv6' && !own.scopeid && own.internal === (address === '::1'));
  } catch {
    // Some sandboxes hide the interfaces. Blaming the sender could then hold the delivery for ever.
    return true;
  }
}
