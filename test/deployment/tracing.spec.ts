import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { createTestDatabase, databaseKind } from '../support/database.js';
import { bundle } from './bundle.mjs';

type Spans = { text: string; root?: string }[];

(databaseKind === 'sqlite' ? describe.skip : describe)("under OpenTelemetry's instrumentation of the driver", () => {
  let spans: Record<'idle' | 'handled' | 'called' | 'closing', Spans>;

  beforeAll(async () => {
    const [database, { file, remove }] = await Promise.all([
      createTestDatabase(),
      bundle('test/deployment/traced-app.ts'),
    ]);
    const settings = { options: database.options, connection: database.queueConnection };
    const preload = new URL('instrument.mjs', import.meta.url).href;
    try {
      const { stdout } = await promisify(execFile)(process.execPath, [
        '--import',
        preload,
        file,
        JSON.stringify(settings),
      ]);
      spans = JSON.parse(stdout);
    } finally {
      remove();
      await database.drop();
    }
  }, 90_000);

  it('an app that starts, idles and closes makes no span', () => {
    expect([...spans.idle, ...spans.closing]).toEqual([]);
  });

  it("a handler's queries are in its event's trace", () => {
    for (const name of ['in_transaction', 'beside'])
      expect(spans.handled).toContainEqual({ text: expect.stringContaining(name), root: 'webhook.receive' });
    expect(spans.handled.filter(({ root }) => root !== undefined && root !== 'webhook.receive')).toEqual([]);
  });

  it("the module's statements are in the trace of the span that calls it", () => {
    expect(spans.called).toContainEqual({ text: expect.stringMatching(/hookline_events.*LIMIT/s), root: 'caller' });
  });
});
