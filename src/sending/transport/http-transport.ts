import type { AddressPolicy } from './address-policy.js';
import { ConnectionPool } from './connection-pool.js';
import type { Answer, NetworkOptions, OutgoingRequest } from './contract.js';
import { descriptorLimit } from './descriptor-limit.js';
import { Dialer } from './dialer.js';
import { Exchange, SHUT_DOWN } from './exchange.js';
import { OutOfDescriptors } from './sender-fault.js';
import { SocketBudget } from './socket-budget.js';

/** The rest is the app's, for its own clients, files and database connections. */
const SHARE_OF_DESCRIPTORS = 1 / 2;

/** Sends POSTs over kept-alive connections to the addresses that the policy allows. Redirects are not followed. */
export class HttpTransport {
  private readonly budget = new SocketBudget(Math.floor(descriptorLimit() * SHARE_OF_DESCRIPTORS));
  private readonly pool: ConnectionPool;

  constructor(
    options: NetworkOptions,
    private readonly policy: AddressPolicy,
  ) {
    this.pool = new ConnectionPool(new Dialer(options, policy, (url) => this.borrowSocket(url)), this.budget);
  }

  /**
   * A failure of the endpoint is an answer too. Rejects only when the cause is on the sender's side, such as having no
   * socket to spare. The request's timeout starts once it has one.
   */
  async post(request: OutgoingRequest): Promise<Answer> {
    if (this.pool.closed) return SHUT_DOWN;
    const slot = this.budget.take(request.url) ?? (await this.budget.waitFor(request.url));
    if (!slot || this.pool.closed) return SHUT_DOWN;
    try {
      const answer = await new Promise<Answer>((resolve, reject) =>
        new Exchange(request, this.pool, resolve, reject).start(),
      );
      this.budget.notePace(slot);
      return answer;
    } catch (error) {
      if (error instanceof OutOfDescriptors) this.pool.trimIdle(0);
      throw error;
    } finally {
      this.budget.release(slot);
    }
  }

  /** Ends the requests in flight, and closes every connection. */
  async close(): Promise<void> {
    this.policy.names.cancel();
    this.budget.cancelWaits();
    await this.pool.close();
  }

  private borrowSocket(url: URL): (() => void) | undefined {
    const slot = this.budget.take(url);
    if (!slot) return undefined;
    this.pool.trimIdle();
    return () => this.budget.release(slot);
  }
}
