import type { AddressPolicy } from './address-policy.js';
import { ConnectionPool } from './connection-pool.js';
import type { Answer, NetworkOptions, OutgoingRequest } from './contract.js';
import { Dialer } from './dialer.js';
import { Exchange, SHUT_DOWN } from './exchange.js';
import { failureAnswer } from './failures.js';

/** Sends POSTs over kept-alive connections to the addresses that the policy allows. Redirects are not followed. */
export class HttpTransport {
  private readonly pool: ConnectionPool;

  constructor(
    options: NetworkOptions,
    private readonly policy: AddressPolicy,
  ) {
    this.pool = new ConnectionPool(new Dialer(options, policy));
  }

  /** Never rejects: a failure is an answer too. */
  post(request: OutgoingRequest): Promise<Answer> {
    return new Promise((resolve) => {
      if (this.pool.closed) return resolve(SHUT_DOWN);
      try {
        new Exchange(request, this.pool, resolve).start();
      } catch (error) {
        resolve(failureAnswer(error, request.url));
      }
    });
  }

  /** Ends the requests in flight, and closes every connection. */
  async close(): Promise<void> {
    this.policy.names.cancel();
    await this.pool.close();
  }
}
