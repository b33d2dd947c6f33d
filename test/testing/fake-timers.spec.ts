import { jest } from '@jest/globals';
import { useStage } from '../storage/stage.js';

const stage = useStage();
afterEach(() => jest.useRealTimers());

it.each(['express', 'fastify'] as const)(
  'receives, sends, retries and closes under fake timers on %s',
  async (adapter) => {
    const receiver = (await stage.partner()).receiver(({ number }) => (number === 1 ? 500 : 200));
    const app = await stage.start(await stage.database(), { adapter, sends: true });
    await app.endpoints.create({ url: receiver.url });
    // Vitest's default: everything but the two queues that promises and streams rely on.
    jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] });

    for (const id of ['first', 'second']) {
      expect(await app.post({ id, type: 'order.paid' })).toBe(200);
      await app.dispatcher.emit('order.paid', id);
      await app.drain({ includeScheduled: true });
    }
    expect(await app.statuses()).toEqual({ first: 'processed', second: 'processed' });
    expect(receiver.data).toEqual(['first', 'first', 'second']);
    expect((await app.deliveries.list()).items.map(({ attemptCount }) => attemptCount)).toEqual([1, 2]);
    await app.close();
    jest.useRealTimers();
  },
);
