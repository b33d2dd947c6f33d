import { nextTurn, performance } from '../../common/timers.js';
import { WebhookStorageError } from '../../database/storage-error.js';
import type { Message } from './message.js';

const MIB = 1024 * 1024;
const WAITING_BYTES = 256 * MIB;
/** What a waiting event takes beside its body. */
const EVENT_BYTES = 1024;
const TIME_SLICE_MS = 20;

/** Holds messages from their call until they are stored, within a bound on memory and without freezing the process. */
export class Intake {
  private bytes = 0;
  /** Settles when the calls that are still serialising ordered events have passed them on. */
  private ordered: Promise<void> | undefined;

  /** Reads `source`, which serialises as it goes, and passes all of its messages to `store`. */
  async admit<Result>(
    source: Iterable<Message>,
    isOrdered: boolean,
    store: (messages: Message[]) => Promise<Result>,
  ): Promise<Result> {
    const messages: Message[] = [];
    const earlier = isOrdered ? this.ordered : undefined;
    let passOn: (() => void) | undefined;
    let bytes = 0;
    try {
      this.assertRoom();
      let sliceEndsAt: number | undefined;
      for (const message of source) {
        this.assertRoom();
        const size = message.body.length + (message.sealed?.length ?? 0) + EVENT_BYTES;
        bytes += size;
        this.bytes += size;
        messages.push(message);
        if (performance.now() < (sliceEndsAt ??= performance.now() + TIME_SLICE_MS)) continue;
        if (isOrdered) passOn ??= this.holdLaterCalls(earlier);
        await nextTurn();
        sliceEndsAt = undefined;
      }
      if (earlier) {
        passOn ??= this.holdLaterCalls(earlier);
        await earlier;
      }
      const stored = store(messages);
      passOn?.();
      return await stored;
    } finally {
      passOn?.();
      this.bytes -= bytes;
    }
  }

  private assertRoom(): void {
    if (this.bytes < WAITING_BYTES) return;
    throw new WebhookStorageError(
      'unavailable',
      `${WAITING_BYTES / MIB} MiB of emitted events are waiting for it, so this call stored nothing. Await emits before making more.`,
    );
  }

  /** A call that pauses must not be overtaken by a later one with the same ordering key. */
  private holdLaterCalls(earlier: Promise<void> | undefined): () => void {
    let passOn!: () => void;
    const passed = new Promise<void>((resolve) => (passOn = resolve));
    const all = Promise.all([earlier, passed]).then(() => {
      if (this.ordered === all) this.ordered = undefined;
    });
    this.ordered = all;
    return passOn;
  }
}
