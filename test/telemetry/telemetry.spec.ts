import { Logger } from '@nestjs/common';
import { TerminusModule } from '@nestjs/terminus';
import { context, metrics, propagation, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import { W3CTraceContextPropagator } from '@opentelemetry/core';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { BasicTracerProvider, InMemorySpanExporter, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { PermanentWebhookError, type MonitorEventName, type WebhookEvent } from 'nestjs-hookline';
import { SOURCE, storedText } from '../storage/contents.js';
import { hooks, range, Stage, useStage, type Instance, type InstanceOptions } from '../storage/stage.js';
import { expectPageToShow } from './documented.js';
import { Pager, WebhookAlerts } from './recipes/alerts.js';
import { WebhookHealthController } from './recipes/health.controller.js';

const MINUTE_MS = 60_000;

function handle({ payload, attempt }: WebhookEvent<any>) {
  if (payload.hopeless) throw new PermanentWebhookError(payload.hopeless);
  if (attempt <= payload.failures) throw new Error('Not now.');
}

/** An app with an endpoint for each tenant that a test asks for. */
async function start(stage: Stage, options: InstanceOptions = {}) {
  const partner = await stage.partner();
  const app = await stage.start(await stage.database(), {
    sends: true,
    controllers: [hooks(handle, 'order.*')],
    source: { retrySchedule: ['1h', '1h'], tenant: ({ payload }) => payload.tenant },
    ...options,
  });
  const customer = async (tenant: string, status: number, retrySchedule: string[] = []) => {
    const receiver = partner.receiver(() => status);
    const { id } = await app.endpoints.create({ url: receiver.url, tenant, retrySchedule });
    return Object.assign(receiver, { id, emit: () => app.dispatcher.emit('invoice.paid', 'private', { tenant }) });
  };
  return { ...app, customer };
}

const forge = (app: Instance) => app.post({ id: 'forged' }, { headers: { 'x-signature': '0'.repeat(64) } });
const delay = (app: Instance, table: string, ms: number) =>
  app.dataSource.query(`UPDATE hookline_${table} SET due_at = due_at - ${ms} WHERE due_at IS NOT NULL`);

describe('WebhookMonitor', () => {
  const stage = useStage();

  function listen({ monitor }: Instance, names: MonitorEventName[]) {
    const heard: [string, any][] = [];
    for (const name of names) monitor.on(name, (notice) => heard.push([name, notice]));
    return heard;
  }

  function logged({ logs }: Instance) {
    return logs
      .filter(({ message }) => message.endsWith(' Webhooks'))
      .map(({ level, message }) => ({ level, ...JSON.parse(message.slice(0, message.lastIndexOf('}') + 1)) }));
  }

  it('reports, logs and counts what becomes of received events', async () => {
    const app = await start(stage, { sends: false });
    const heard = listen(app, [
      'event.received',
      'event.rejected',
      'event.processed',
      'event.ignored',
      'event.retrying',
      'event.failed',
    ]);
    const hearing = async (payload: object) => {
      await app.post({ type: 'order.paid', note: 'private', ...payload });
      await app.drain({ includeScheduled: true });
      return heard.splice(0);
    };
    const about = { source: 'shop', eventId: 'e1', type: 'order.paid', tenant: 'acme' };

    const first = await hearing({ id: 'e1', tenant: 'acme', failures: 1 });
    const attempt = { ...about, id: (await app.find('e1')).id, durationMs: expect.any(Number) };
    expect(first).toEqual([
      ['event.received', { ...about, duplicate: false }],
      [
        'event.retrying',
        { ...attempt, attempt: 1, error: 'Not now.', cause: new Error('Not now.'), retryInMs: expect.any(Number) },
      ],
      ['event.processed', { ...attempt, attempt: 2 }],
    ]);
    expect(await hearing({ id: 'e1', tenant: 'acme' })).toEqual([['event.received', { ...about, duplicate: true }]]);
    expect((await hearing({ id: 'e2', type: 'other' }))[1]).toMatchObject(['event.ignored', { eventId: 'e2' }]);
    expect(logged(app)).toMatchObject([
      { level: 'warn', event: 'event.retrying', eventId: 'e1', attempt: 1, error: 'Not now.' },
      { level: 'warn', event: 'event.ignored', eventId: 'e2', type: 'other' },
    ]);

    const awkward = 'e3\n[Nest] forged line';
    expect((await hearing({ id: awkward, failures: 9 })).slice(1)).toMatchObject([
      ['event.retrying', { attempt: 1 }],
      ['event.retrying', { attempt: 2 }],
      ['event.failed', { attempt: 3, error: 'Not now.' }],
    ]);
    expect(await forge(app)).toBe(401);
    expect(heard).toMatchObject([['event.rejected', { source: 'shop', status: 401, reason: expect.any(String) }]]);
    expect(logged(app).slice(2)).toMatchObject([
      { level: 'warn', event: 'event.retrying', source: 'shop', eventId: awkward, attempt: 1, error: 'Not now.' },
      { level: 'warn', event: 'event.retrying', source: 'shop', eventId: awkward, attempt: 2, error: 'Not now.' },
      {
        level: 'error',
        event: 'event.failed',
        message: 'Webhook event failed',
        attempt: 3,
        at: expect.arrayContaining([expect.stringContaining('telemetry.spec')]),
      },
      { level: 'warn', event: 'event.rejected', status: 401 },
    ]);
    expect(app.logs.map(({ message }) => message).join()).not.toMatch(
      new RegExp(`private|${SOURCE.secret}|\\n\\[Nest`),
    );

    await Promise.all(range(30).map(() => forge(app)));
    expect(heard).toHaveLength(31);
    expect(logged(app).length).toBeLessThan(18);

    await app.post({ id: 'e4', type: 'order.paid', failures: 1 });
    await app.drain();
    expect((await app.monitor.stats()).events).toEqual({
      pending: 1,
      processed: 1,
      ignored: 1,
      failed: 1,
      oldestDueMs: 0,
    });
  });

  it('reports, logs and counts what becomes of deliveries and endpoints', async () => {
    const app = await start(stage);
    const heard = listen(app, [
      'delivery.succeeded',
      'delivery.retrying',
      'delivery.failed',
      'endpoint.failing',
      'endpoint.recovered',
      'endpoint.disabled',
    ]);
    const hearing = async (customer: { emit(): Promise<unknown> }) => {
      await customer.emit();
      await app.drain({ includeScheduled: true });
      return heard.splice(0);
    };

    const acme = await app.customer('acme', 500, Array(4).fill('1h'));
    const failing = await hearing(acme);
    const [{ id, messageId }] = (await app.deliveries.list()).items;
    const endpoint = { endpointId: acme.id, tenant: 'acme' };
    const failure = {
      ...endpoint,
      id,
      messageId,
      type: 'invoice.paid',
      statusCode: 500,
      error: 'The endpoint answered 500.',
      durationMs: expect.any(Number),
    };
    expect(failing).toEqual([
      ...[1, 2, 3, 4].map((attempt) => ['delivery.retrying', { ...failure, attempt, retryInMs: expect.any(Number) }]),
      ['endpoint.failing', { ...endpoint, error: failure.error }],
      ['delivery.failed', { ...failure, attempt: 5 }],
    ]);
    acme.release();
    expect(await hearing(acme)).toMatchObject([
      ['endpoint.recovered', endpoint],
      ['delivery.succeeded', { ...endpoint, statusCode: 200, attempt: 1 }],
    ]);
    const gone = await app.customer('globex', 410);
    expect(await hearing(gone)).toEqual([
      ['endpoint.disabled', { endpointId: gone.id, tenant: 'globex', reason: expect.stringContaining('410') }],
    ]);

    expect(logged(app).map(({ level, event }) => `${level} ${event}`)).toEqual([
      ...Array(4).fill('warn delivery.retrying'),
      'warn endpoint.failing',
      'error delivery.failed',
      'log endpoint.recovered',
      'warn endpoint.disabled',
    ]);
    expect(JSON.stringify(app.logs)).not.toMatch(/private|whsec_/);
    expect(await app.monitor.stats()).toMatchObject({
      deliveries: { pending: 0, succeeded: 1, failed: 1, cancelled: 0, held: 1, oldestDueMs: 0 },
      endpoints: { active: 1, disabled: 1 },
    });
  });

  it("does not take one customer's broken endpoint for a backlog, unless no worker tries it", async () => {
    const app = await start(stage, { webhooks: { worker: false } });
    await (await app.customer('acme', 500)).emit();
    await delay(app, 'deliveries', 10 * MINUTE_MS);
    const ageWith = async (failures: number, resumeAt: number) => {
      await app.dataSource.query(`UPDATE hookline_lanes SET failure_count = ${failures}, resume_at = ${resumeAt}`);
      return Math.floor((await app.monitor.stats()).deliveries.oldestDueMs / MINUTE_MS);
    };
    expect([
      await ageWith(0, 0),
      await ageWith(9, Date.now() + MINUTE_MS),
      await ageWith(9, Date.now() - MINUTE_MS),
    ]).toEqual([10, 0, 10]);
  });

  it("finds a backlog behind a broken endpoint's many older deliveries", async () => {
    const app = await start(stage, { webhooks: { worker: false } });
    const [broken, healthy] = [await app.customer('acme', 500), await app.customer('globex', 200)];
    await Promise.all(Array.from({ length: 250 }, () => broken.emit()));
    await delay(app, 'deliveries', 20 * MINUTE_MS);
    await healthy.emit();
    await app.dataSource.query(`UPDATE hookline_deliveries SET due_at = due_at - ${3 * MINUTE_MS}`);
    await app.dataSource.query(`
      UPDATE hookline_lanes SET failure_count = 9, resume_at = ${Date.now() + MINUTE_MS}
      WHERE id IN (SELECT id FROM hookline_endpoints WHERE tenant = 'acme')`);
    expect(Math.floor((await app.monitor.stats()).deliveries.oldestDueMs / MINUTE_MS)).toBe(3);
  });

  it('is not harmed by a listener that throws, rejects or hangs, or by a logger that throws', async () => {
    const app = await start(stage, { sends: false });
    const heard: string[] = [];
    const hear = ({ eventId }) => heard.push(eventId);
    for (const name of ['event.received', 'event.processed'] as const) {
      app.monitor.on(name, () => {
        throw new Error('Thrown.');
      });
      app.monitor.on(name, () => Promise.reject(new Error('Rejected.')));
      app.monitor.on(name, () => new Promise(() => {}));
    }
    app.monitor.on('event.processed', hear);
    app.monitor.on('event.processed', hear)();
    expect(await app.post({ id: 'e1', type: 'order.paid' })).toBe(200);
    await app.drain();
    expect(heard).toEqual(['e1']);
    expect(logged(app).map(({ error }) => error)).toEqual(['Thrown.', 'Rejected.', 'Thrown.', 'Rejected.']);
    expect(() => app.monitor.on('event.faild' as never, hear)).toThrow(/one of .*event\.failed/);

    const lines: string[] = [];
    const textOnly = (line: string) => lines.push(line.trim());
    Logger.overrideLogger({ log: textOnly, warn: textOnly, error: textOnly });
    await app.post({ id: 'e2', type: 'order.paid', hopeless: 'No.' });
    await app.drain();
    expect(await app.statuses()).toEqual({ e1: 'processed', e2: 'failed' });
    expect(lines.map((line) => JSON.parse(line))).toContainEqual(expect.objectContaining({ event: 'event.failed' }));
  });
});

describe('the recipes', () => {
  const stage = useStage();

  it.each(['health.controller', 'alerts'])('are shown as they are tested: %s', (name) =>
    expectPageToShow('docs/monitoring.md', `test/telemetry/recipes/${name}.ts`),
  );

  it('fail a health check on an old backlog, and on a database fault', async () => {
    const app = await start(stage, {
      sends: false,
      imports: [TerminusModule.forRoot({ logger: false })],
      controllers: [hooks(), WebhookHealthController],
      webhooks: { worker: false },
    });
    const check = async () => {
      const response = await fetch(`${app.url}/health/webhooks`);
      return [response.status, ((await response.json()) as any).details.webhooks];
    };
    await app.post({ id: 'e1', type: 'a' });
    expect(await check()).toEqual([200, { status: 'up', oldestDueMs: expect.any(Number) }]);
    await delay(app, 'events', 6 * MINUTE_MS);
    expect(await check()).toEqual([503, { status: 'down', oldestDueMs: expect.any(Number) }]);
    await app.dataSource.query('DROP TABLE hookline_events');
    expect(await check()).toEqual([503, { status: 'down', message: 'The database is unavailable.' }]);
  });

  it('page on failures and on an old backlog', async () => {
    const pages: string[] = [];
    const pager: Pager = { page: async (key, text) => void pages.push(`${key}: ${text}`) };
    const app = await start(stage, { providers: [WebhookAlerts, { provide: Pager, useValue: pager }] });
    await app.post({ id: 'e1', type: 'order.paid', hopeless: 'No such order.' });
    await (await app.customer('acme', 500)).emit();
    const gone = await app.customer('globex', 410);
    await gone.emit();
    await app.drain();
    await app.events.pause('shop');
    await app.post({ id: 'e2', type: 'order.paid' });
    await app.drain();
    await app.get(WebhookAlerts).checkBacklog();
    await delay(app, 'events', 7 * MINUTE_MS);
    await app.get(WebhookAlerts).checkBacklog();
    expect(pages.sort()).toEqual([
      'deliveries: Delivery 1 failed: The endpoint answered 500.',
      `endpoint ${gone.id}: The endpoint answered 410 Gone.`,
      'events backlog: Webhook events have waited 7 minutes.',
      'source shop: Event 1 failed: No such order.',
    ]);
  });
});

describe('OpenTelemetry', () => {
  const stage = useStage();
  const TRACE_ID = '4bf92f3577b34da6a3ce929d0e0e4736';
  const headers = { traceparent: `00-${TRACE_ID}-00f067aa0ba902b7-01` };

  it('stores no trace while no SDK is registered', async () => {
    const app = await start(stage, { sends: false });
    await app.post({ id: 'e1', type: 'order.paid' }, { headers });
    expect(await app.dataSource.query('SELECT trace FROM hookline_requests')).toEqual([{ trace: null }]);
  });

  it('carries a trace from the request through a retry, an emit and a delivery', async () => {
    const exporter = new InMemorySpanExporter();
    trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }));
    context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
    propagation.setGlobalPropagator(new W3CTraceContextPropagator());
    stage.defer(() => [trace, context, propagation].forEach((api) => api.disable()));
    const forward = async (event: WebhookEvent) => {
      handle(event);
      if (event.id === 'e1') await acme.emit();
    };
    const app = await start(stage, { controllers: [hooks(forward)] });
    const acme = await app.customer('acme', 200);

    await Promise.all([
      app.post({ id: 'e1', type: 'order.paid', failures: 1 }, { headers }),
      app.post({ id: 'apart', type: 'order.paid' }),
    ]);
    await app.drain({ includeScheduled: true });
    const all = exporter.getFinishedSpans();
    const spans = all.filter((span) => span.spanContext().traceId === TRACE_ID);
    const nameOf = (id?: string) => spans.find((span) => span.spanContext().spanId === id)?.name ?? id;
    expect(
      spans.map((span) => [span.name, nameOf(span.parentSpanContext?.spanId), span.kind, span.status.code]).sort(),
    ).toEqual([
      ['webhook.deliver', 'webhook.emit', SpanKind.CLIENT, SpanStatusCode.UNSET],
      ['webhook.emit', 'webhook.handle', SpanKind.PRODUCER, SpanStatusCode.UNSET],
      ['webhook.handle', 'webhook.receive', SpanKind.CONSUMER, SpanStatusCode.UNSET],
      ['webhook.handle', 'webhook.receive', SpanKind.CONSUMER, SpanStatusCode.ERROR],
      ['webhook.receive', '00f067aa0ba902b7', SpanKind.PRODUCER, SpanStatusCode.UNSET],
    ]);
    expect(spans.findLast(({ name }) => name === 'webhook.handle')!.attributes).toEqual({
      'webhook.source': 'shop',
      'webhook.id': 'e1',
      'webhook.type': 'order.paid',
      'webhook.handler': 'Hooks.handle',
      'webhook.attempt': 2,
    });
    const others = all.filter((span) => !spans.includes(span));
    expect(others.map(({ name }) => name).sort()).toEqual(['webhook.handle', 'webhook.receive']);
    expect(others[0].spanContext().traceId).toBe(others[1].spanContext().traceId);
    expect(await storedText(app.dataSource)).toContain(TRACE_ID);
    expect(acme.requests[0].headers).not.toHaveProperty('traceparent');
  });

  it('counts outcomes, times attempts and observes the backlog until the app closes', async () => {
    const reader = new (class extends MetricReader {
      async onShutdown() {}
      async onForceFlush() {}
    })();
    metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
    stage.defer(() => metrics.disable());
    const collect = async () => {
      const { resourceMetrics, errors } = await reader.collect();
      expect(errors).toEqual([]);
      return Object.fromEntries(
        resourceMetrics.scopeMetrics[0].metrics.flatMap(({ descriptor, dataPoints }) =>
          dataPoints.map(({ attributes, value }) => [
            [descriptor.name, ...Object.values(attributes)].join(' '),
            (value as any).count ?? value,
          ]),
        ),
      );
    };
    const app = await start(stage);
    for (const payload of [{ id: 'e1' }, { id: 'e1' }, { id: 'e2', failures: 1 }])
      await app.post({ type: 'order.paid', ...payload });
    await forge(app);
    await (await app.customer('acme', 200)).emit();
    await app.drain();

    expect(await collect()).toEqual({
      'webhook.events received shop': 2,
      'webhook.events duplicate shop': 1,
      'webhook.events rejected shop signature-mismatch': 1,
      'webhook.events processed shop': 1,
      'webhook.events retrying shop': 1,
      'webhook.handler.duration processed shop': 1,
      'webhook.handler.duration retrying shop': 1,
      'webhook.deliveries succeeded': 1,
      'webhook.delivery.duration succeeded': 1,
      'webhook.backlog in': 1,
      'webhook.backlog out': 0,
      'webhook.backlog.age in': 0,
      'webhook.backlog.age out': 0,
    });
    await app.close();
    await collect();
  });
});
