import net, { type Socket } from 'node:net';
import { clearTimeout, setTimeout } from '../../common/timers.js';
import { codeOf } from './failures.js';
import { senderFaultOf } from './sender-fault.js';

const NEXT_ADDRESS_MS = 250;
const ADDRESSES_PER_FAMILY = 4;

/** Asks for one more socket than the request's own. Gives the function that returns it, or nothing if none is free. */
export type BorrowSocket = () => (() => void) | undefined;

/**
 * Starts on the next address when one fails or stays silent, and takes the first that connects. Node's own
 * `autoSelectFamily` abandons the earlier attempt at that point, which fails endpoints that are merely far away.
 */
export function connectToAny(
  addresses: string[],
  port: number,
  signal: AbortSignal,
  borrow: BorrowSocket,
): Promise<Socket> {
  const untried = alternateFamilies(addresses);
  const trying = new Map<Socket, string>();
  const borrowed: (() => void)[] = [];
  let patienceMs = NEXT_ADDRESS_MS;
  let timer: NodeJS.Timeout | undefined;
  let reported: Error | undefined;

  return new Promise((resolve, reject) => {
    const abandon = (socket: Socket): void => {
      trying.delete(socket);
      socket.destroy();
    };
    const stop = (): void => {
      clearTimeout(timer);
      signal.removeEventListener('abort', giveUp);
      for (const socket of trying.keys()) abandon(socket);
      for (const giveBack of borrowed.splice(0)) giveBack();
    };
    const giveUp = (): void => {
      stop();
      reject(reported ?? new Error('Aborted'));
    };
    const onSilence = (): void => {
      const giveBack = borrow();
      if (giveBack) borrowed.push(giveBack);
      else {
        // With no socket to spare the addresses take turns, each longer than the last, so that a far one still connects.
        const [oldest, host] = trying.entries().next().value!;
        abandon(oldest);
        untried.push(host);
        patienceMs *= 2;
      }
      tryNext();
    };
    const tryNext = (): void => {
      clearTimeout(timer);
      const host = untried.shift();
      if (!host) return trying.size === 0 ? giveUp() : undefined;
      const socket = net.connect({ host, port });
      trying.set(socket, host);
      socket.once('connect', () => {
        trying.delete(socket);
        stop();
        resolve(socket);
      });
      socket.on('error', (error) => {
        if (!trying.delete(socket)) return;
        if (!reported || weightOf(error) >= weightOf(reported)) reported = error;
        tryNext();
      });
      if (untried.length > 0) timer = setTimeout(onSilence, patienceMs);
    };
    signal.addEventListener('abort', giveUp);
    tryNext();
  });
}

/**
 * Which of several errors to report. An address that the sender could not try might have worked, and a refusal says more
 * than the "unreachable" of a family that this host has no route for.
 */
function weightOf(error: Error): number {
  if (senderFaultOf(error)) return 2;
  return codeOf(error) === 'ECONNREFUSED' ? 1 : 0;
}

function alternateFamilies(addresses: string[]): string[] {
  const preferred = net.isIP(addresses[0]!);
  const first = addresses.filter((address) => net.isIP(address) === preferred);
  const second = addresses.filter((address) => net.isIP(address) !== preferred);
  return Array.from({ length: ADDRESSES_PER_FAMILY }, (_, index) => [first[index], second[index]])
    .flat()
    .filter((address) => address !== undefined);
}
