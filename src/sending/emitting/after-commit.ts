import type { DataSource, EntitySubscriberInterface, QueryRunner } from 'typeorm';

/** Wakes lanes when the caller's transaction that filled them commits. */
export class AfterCommit implements EntitySubscriberInterface {
  /** By broadcaster, which every view of one runner shares. */
  private readonly waiting = new WeakMap<object, Set<string>>();

  constructor(
    private readonly app: DataSource,
    private readonly wake: (lanes: string[]) => void,
  ) {}

  add(runner: QueryRunner, lanes: Iterable<string>): void {
    // Only an app that emits in transactions pays for a subscriber.
    if (!this.app.subscribers.includes(this)) this.app.subscribers.push(this);
    const all = this.waiting.get(runner.broadcaster) ?? new Set();
    for (const lane of lanes) all.add(lane);
    this.waiting.set(runner.broadcaster, all);
  }

  afterTransactionCommit({ queryRunner }: { queryRunner: QueryRunner }): void {
    const lanes = this.waiting.get(queryRunner.broadcaster);
    // Releasing a savepoint is announced as a commit too.
    if (!lanes || queryRunner.isTransactionActive) return;
    this.waiting.delete(queryRunner.broadcaster);
    this.wake([...lanes]);
  }
}
