import dns from 'node:dns';
import { clearTimeout, performance, setTimeout } from '../../common/timers.js';
import { codeOf } from './failures.js';
import { checkDescriptorIsFree } from './sender-fault.js';

const CACHE_MS = 10_000;
const CACHE_SIZE = 20_000;
/** How long a name waits for the system resolver. */
const PATIENCE_MS = 50;
/** How long one address family waits for the other, which may be the only one that this host can reach. */
const OTHER_FAMILY_MS = 2_000;

/** What the promise gives, or `undefined` when it takes longer than `ms`. */
export function within<T>(ms: number, promise: Promise<T>): Promise<T | undefined> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(resolve, ms, undefined);
    void promise.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

export function isUnknownName(error: unknown): boolean {
  return ['ENOTFOUND', 'ENODATA'].includes(codeOf(error));
}

/**
 * Resolves customers' host names so that a slow one delays nobody else.
 *
 * The system resolver knows the hosts file and search domains, but blocks a thread, and libuv runs only two such
 * look-ups at once for the whole process. So it gets one name at a time, and names that would have to wait for it ask
 * the name servers directly, which takes no thread.
 */
export class NameResolver {
  private readonly inFlight = new Map<string, Promise<string[]>>();
  private readonly cache = new Map<string, { addresses: string[]; expiresAt: number }>();
  private readonly waitingForSystem = new Set<() => void>();
  private systemBusy = false;
  private nameServers?: dns.promises.Resolver;

  /** Like `lookUp`, but an answer serves for a few seconds. */
  async cached(name: string): Promise<string[]> {
    const known = this.cache.get(name);
    if (known && known.expiresAt > performance.now()) return known.addresses;
    const addresses = await this.lookUp(name);
    if (this.cache.size >= CACHE_SIZE) this.cache.clear();
    this.cache.set(name, { addresses, expiresAt: performance.now() + CACHE_MS });
    return addresses;
  }

  lookUp(name: string): Promise<string[]> {
    let lookup = this.inFlight.get(name);
    if (!lookup) {
      lookup = this.resolve(name).finally(() => this.inFlight.delete(name));
      this.inFlight.set(name, lookup);
    }
    return lookup;
  }

  forget(name: string): void {
    this.cache.delete(name);
  }

  /** Drops the look-ups that have not finished, so that they do not keep the process alive. */
  cancel(): void {
    this.waitingForSystem.clear();
    this.inFlight.clear();
    this.nameServers?.cancel();
    this.nameServers = undefined;
  }

  private async resolve(name: string): Promise<string[]> {
    if (!(await this.takeSystemTurn(PATIENCE_MS))) {
      try {
        return await withDescriptorCheck(() => this.askNameServers(name));
      } catch (error) {
        if (!systemMayKnow(name, error)) throw error;
        await this.takeSystemTurn();
      }
    }
    try {
      return await withDescriptorCheck(() => askSystem(name));
    } finally {
      this.passSystemTurn();
    }
  }

  private takeSystemTurn(patienceMs?: number): Promise<boolean> {
    return new Promise((resolve) => {
      const start = (): void => {
        this.systemBusy = true;
        resolve(true);
      };
      if (!this.systemBusy) return start();
      this.waitingForSystem.add(start);
      if (patienceMs) setTimeout(() => this.waitingForSystem.delete(start) && resolve(false), patienceMs);
    });
  }

  private passSystemTurn(): void {
    this.systemBusy = false;
    const [next] = this.waitingForSystem;
    if (!next) return;
    this.waitingForSystem.delete(next);
    next();
  }

  private async askNameServers(name: string): Promise<string[]> {
    this.nameServers ??= new dns.promises.Resolver({ timeout: 2_000, tries: 2 });
    const families = [this.nameServers.resolve4(name), this.nameServers.resolve6(name)];
    await Promise.any(families).catch((all: AggregateError) => {
      throw all.errors[0];
    });
    const answers = await Promise.all(families.map((family) => within(OTHER_FAMILY_MS, family).catch(() => undefined)));
    return answers.flatMap((addresses) => addresses ?? []);
  }
}

/** Whether the hosts file or a search domain is worth a try. Local name servers fail on a name without a dot. */
function systemMayKnow(name: string, error: unknown): boolean {
  const code = codeOf(error);
  if (code === 'ESERVFAIL') return !name.includes('.');
  return isUnknownName(error) || code === 'EREFUSED' || code === 'ECONNREFUSED';
}

/** Checks at both ends, since descriptors may run out or come free while the look-up runs. */
async function withDescriptorCheck(lookUp: () => Promise<string[]>): Promise<string[]> {
  checkDescriptorIsFree();
  try {
    return await lookUp();
  } catch (error) {
    checkDescriptorIsFree();
    throw error;
  }
}

function askSystem(name: string): Promise<string[]> {
  return new Promise((resolve, reject) => {
    dns.lookup(name, { all: true }, (error, found) =>
      error ? reject(error) : resolve(found.map(({ address }) => address)),
    );
  });
}
