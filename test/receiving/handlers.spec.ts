import { AsyncLocalStorage } from 'node:async_hooks';
import { generateKeyPairSync } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  Body,
  Controller,
  createParamDecorator,
  Headers,
  Inject,
  Injectable,
  Param,
  ParseIntPipe,
  Scope,
  UseGuards,
  UseInterceptors,
  type CallHandler,
  type ExecutionContext,
} from '@nestjs/common';
import { REQUEST } from '@nestjs/core';
import { Type } from 'class-transformer';
import { IsInt, IsString, ValidateNested } from 'class-validator';
import {
  PermanentWebhookError,
  ProcessedEvent,
  Webhook,
  WebhookEvent,
  WebhookHandler,
  WebhookPayload,
  WebhookSource,
  type EventFilter,
  type SourceOptions,
} from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { throwError } from 'rxjs';
import { ADAPTERS, waitFor } from '../support/app.js';
import { event, gate, HMAC, routeFor, useApps, type Rig } from './rig.js';

const apps = useApps();

/** What each test's handlers have done. */
const calls: unknown[] = [];
beforeEach(() => void (calls.length = 0));

describe('handlers', () => {
  class LineDto {
    @IsInt() amount!: number;
  }
  class InvoiceDto {
    @IsString() number!: string;
    @ValidateNested() @Type(() => LineDto) lines!: LineDto[];
  }
  const EventType = createParamDecorator((_, context: ExecutionContext) => context.getArgByIndex(0).type);
  let broken = true;

  @Injectable()
  class OwnGuard {
    canActivate(context: ExecutionContext) {
      return context.getArgByIndex(0).payload.allowed;
    }
  }
  @Injectable()
  class OwnInterceptor {
    intercept(context: ExecutionContext, next: CallHandler) {
      calls.push(`${context.getType()} ${context.getClass().name}.${context.getHandler().name}`);
      return next.handle();
    }
  }

  @Controller('main/:shop')
  @WebhookSource('main')
  class Hooks {
    @WebhookHandler('customer.created') exact() {
      calls.push('exact');
    }
    @WebhookHandler(['customer.*', 'customer.created', 'charge.refunded']) several() {
      calls.push('several');
    }
    @WebhookHandler('stacked.a') @WebhookHandler('stacked.*') stacked() {
      calls.push('stacked');
    }
    @WebhookHandler('parameters')
    parameters(
      @Webhook() { id }: WebhookEvent,
      @WebhookPayload('a.0.b') part: string,
      @Body() body: object,
      @Body('a') member: object,
      @Headers('Content-Type') header: string,
      @Param('shop') shop: string,
      @EventType() type: string,
      bare: WebhookEvent,
    ) {
      calls.push(id, part, body, member, header, shop, type, bare.id);
    }
    @WebhookHandler('invoice') invoice(@WebhookPayload('data.object') invoice: InvoiceDto) {
      calls.push(invoice);
    }
    @WebhookHandler('piped') piped(@WebhookPayload('count', ParseIntPipe) count: number) {
      calls.push(count);
    }
    @WebhookHandler('guarded') @UseGuards(OwnGuard) @UseInterceptors(OwnInterceptor) guarded() {
      calls.push('guarded');
    }
    @WebhookHandler(['flaky', 'broken']) steady() {
      calls.push('steady');
    }
    @WebhookHandler('flaky') flaky({ attempt }: WebhookEvent) {
      calls.push(attempt);
      if (attempt === 1) throw new Error('Not yet.');
    }
    @WebhookHandler('broken') broken({ payload }: WebhookEvent) {
      calls.push('broken');
      if (broken) throw new Error(payload.error ?? 'Broken.');
    }
    @WebhookHandler('hopeless') hopeless() {
      throw new PermanentWebhookError('No such customer.');
    }
    @WebhookHandler('observable') observable() {
      return throwError(() => 'Only text.');
    }
    @WebhookHandler('record') record({ id, payload }: WebhookEvent) {
      calls.push([id, payload.text]);
    }
  }

  @WebhookSource('main')
  class Aliased {
    @WebhookHandler('discovered') run() {
      calls.push('aliased');
    }
  }
  const twin = (label: string) => {
    @WebhookSource('main')
    class Twin {
      @WebhookHandler('discovered') run({ attempt }: WebhookEvent) {
        if (label === 'second twin' && attempt === 1) throw new Error('Not yet.');
        calls.push(label);
      }
    }
    return Twin;
  };
  const [Made, Given] = [twin('factory'), twin('value')];
  @Injectable({ scope: Scope.REQUEST })
  @WebhookSource('main')
  class Scoped {
    private runs = 0;
    constructor(@Inject(REQUEST) private readonly request: WebhookEvent) {}
    @WebhookHandler('scoped') run() {
      calls.push([this.request.id, ++this.runs]);
    }
  }

  let running = 0;
  let release = gate();
  @Controller('slow')
  @WebhookSource('slow')
  class Slow {
    @WebhookHandler('hang') async hang({ attempt, signal }: WebhookEvent) {
      if (attempt > 1) return;
      await once(signal, 'abort');
      calls.push(signal.reason.message);
      await new Promise(() => undefined);
    }
  }
  @Controller('narrow')
  @WebhookSource('narrow')
  class Narrow {
    @WebhookHandler('wait') async wait() {
      calls.push(++running);
      await release.opened;
      running--;
    }
    @WebhookHandler('fail') fail() {
      throw new Error('Later.');
    }
  }

  let rig: Rig;
  apps.shared(
    () => ({
      controllers: [Hooks, Slow, Narrow],
      providers: [
        Aliased,
        { provide: 'alias', useExisting: Aliased },
        { provide: 'copy', useClass: Aliased },
        { provide: 'passed on', inject: [Aliased], useFactory: (same) => same },
        twin('first twin'),
        twin('second twin'),
        { provide: 'made', useFactory: () => new Made() },
        { provide: 'given', useValue: new Given() },
        Scoped,
      ],
      webhooks: {
        sources: {
          main: { ...HMAC, retrySchedule: ['10ms', '10ms'] },
          slow: { ...HMAC, retrySchedule: ['10ms'], handlerTimeout: '50ms' },
          narrow: { ...HMAC, concurrency: 2 },
        },
      },
    }),
    (started) => (rig = started),
  );
  beforeEach(() => {
    broken = true;
    release = gate();
  });
  afterEach(() => release.open());
  const deliver = (payload: { id: string }, status?: 'failed' | 'ignored') =>
    rig.deliver('/main/acme', payload, status);

  it.each([
    ['customer.created', ['exact', 'several']],
    ['customer.subscription.deleted', ['several']],
    ['charge.refunded', ['several']],
    ['stacked.a', ['stacked']],
    ['stacked.b', ['stacked']],
    ['customer', []],
    ['Customer.created', []],
  ])('of %s are %j', async (type, expected) => {
    await deliver(event(type), expected.length > 0 ? undefined : 'ignored');
    expect(calls).toEqual(expected);
  });

  it('run once, however they are provided or named', async () => {
    await deliver(event('discovered'));
    expect(calls.sort()).toEqual(['aliased', 'factory', 'first twin', 'second twin', 'value']);
  });

  it('in request scope get an instance for each event, with the event as the request', async () => {
    const [first, second] = [await deliver(event('scoped')), await deliver(event('scoped'))];
    expect(calls).toEqual([
      [first.eventId, 1],
      [second.eventId, 1],
    ]);
  });

  it('get the same parameters on arrival and from storage', async () => {
    const payload = event('parameters', { a: [{ b: 'deep' }] });
    await rig.events.replay((await deliver(payload)).id);
    const expected = [
      payload.id,
      'deep',
      payload,
      [{ b: 'deep' }],
      'application/json',
      'acme',
      'parameters',
      payload.id,
    ];
    await waitFor(() => expect(calls).toEqual([...expected, ...expected]));
  });

  it('get a validated DTO that keeps unknown fields', async () => {
    const object = { number: 'A-1', lines: [{ amount: 5 }], added: true };
    await deliver(event('invoice', { data: { object } }));
    expect(calls).toEqual([object]);
    expect(calls[0]).toBeInstanceOf(InvoiceDto);
  });

  it.each([
    [
      event('invoice', { data: { object: { number: 1, lines: [{ amount: 'x' }] } } }),
      /InvoiceDto: number must be a string; lines\.0\.amount must be/,
    ],
    [event('invoice', { data: {} }), /InvoiceDto: there is no object/],
    [event('piped', { count: 'many' }), /numeric string is expected/],
    [event('hopeless'), /No such customer/],
  ])('fail at once when a retry cannot help: %#', async (payload, message) => {
    expect(await deliver(payload, 'failed')).toMatchObject({
      attemptCount: 1,
      lastError: expect.stringMatching(message),
    });
    expect(calls).toEqual([]);
  });

  it('run behind their own guards, interceptors and pipes', async () => {
    await deliver(event('guarded', { allowed: false }), 'failed');
    await deliver(event('guarded', { allowed: true }));
    await deliver(event('piped', { count: '7' }));
    expect(calls).toEqual(['webhook Hooks.guarded', 'guarded', 7]);
  });

  it('fail with the error of an observable', async () => {
    expect(await deliver(event('observable'), 'failed')).toMatchObject({ lastError: 'Only text.' });
  });

  it('are retried without those that succeeded, and each attempt is kept', async () => {
    const [retrying, processed] = [rig.notices('event.retrying'), rig.notices('event.processed')];
    const { id, attempts } = await deliver(event('flaky'));
    expect(calls).toEqual(['steady', 1, 2]);
    expect(attempts).toMatchObject([
      { number: 1, error: 'Not yet.', errors: [{ handler: 'Hooks.flaky' }] },
      { number: 2, error: null },
    ]);
    expect(retrying).toMatchObject([{ id, attempt: 1, error: 'Not yet.' }]);
    await waitFor(() => expect(processed).toMatchObject([{ id, attempt: 2 }]));
  });

  it('wait five seconds with jitter by default, unless replay brings the retry forward', async () => {
    const retrying = rig.notices('event.retrying');
    await Promise.all(Array.from({ length: 6 }, () => rig.post('/narrow', event('fail'))));
    await waitFor(() => expect(retrying).toHaveLength(6));
    const waits = retrying.map(({ retryInMs }) => retryInMs);
    expect(waits.filter((ms) => ms < 4000 || ms > 6000)).toEqual([]);
    expect(new Set(waits).size).toBeGreaterThan(1);

    for (const { id } of retrying.splice(0)) await rig.events.replay(id);
    await drainWebhooks(rig.host.app);
    const { items } = await rig.events.list({ source: 'narrow', type: 'fail' });
    for (const { id, attemptCount, nextAttemptAt } of items) {
      expect([attemptCount, Math.abs(+nextAttemptAt! - Date.now() - 300_000) < 70_000]).toEqual([2, true]);
      await rig.events.discard(id);
    }
  });

  it('fail when the schedule ends, and run again when the provider resends', async () => {
    const failed = rig.notices('event.failed');
    const payload = event('broken');
    const { id } = await deliver(payload, 'failed');
    await waitFor(() => expect(failed).toMatchObject([{ id, attempt: 3, error: 'Broken.' }]));
    expect(rig.host.logs).toContainEqual({ level: 'error', message: expect.stringContaining(payload.id) });
    broken = false;
    expect(await deliver(payload)).toMatchObject({ id, attemptCount: 4, lastError: null });
    await deliver(payload);
    expect(calls).toEqual(['steady', 'broken', 'broken', 'broken', 'broken']);
  });

  it('run again on replay: the unfinished ones of a failed event, and all of a processed one', async () => {
    const { id, eventId } = await deliver(event('broken'), 'failed');
    broken = false;
    calls.length = 0;
    await rig.events.replay(id);
    await rig.stored(eventId);
    await rig.events.replay(id);
    await rig.stored(eventId);
    expect(calls).toEqual(['broken', 'steady', 'broken']);
  });

  it('run again on replayMany, for the failed events that the filter takes', async () => {
    const since = (await deliver(event('broken'), 'failed')).receivedAt;
    const [second, discarded] = [await deliver(event('broken'), 'failed'), await deliver(event('broken'), 'failed')];
    const other = await deliver(event('hopeless'), 'failed');
    await rig.events.discard(discarded.id);
    broken = false;
    expect(await rig.events.replayMany({ type: 'broken', since })).toBe(2);
    await expect(rig.events.discard((await rig.stored(second.eventId)).id)).rejects.toThrow(/nothing to discard/);
    expect(await rig.events.get(discarded.id)).toMatchObject({ status: 'ignored', discarded: true });
    expect(await rig.events.get(other.id)).toMatchObject({ attemptCount: 1 });
    await drainWebhooks(rig.host.app);
  });

  it('tell ids apart by case, accent, length and every digit', async () => {
    const long = 'x'.repeat(300);
    const ids = ['evt_aB', 'evt_Ab', 'evt_äB', 'evt_aB ', `${long}1`, `${long}2`];
    const numbers = ['9007199254740992', '9007199254740993'];
    const bodies = [...ids.map((id) => JSON.stringify(id)), ...numbers].map(
      (id) => `{"id":${id},"type":"record","text":${id}}`,
    );
    for (const body of [...bodies, ...bodies]) await rig.post('/main/acme', body);
    await drainWebhooks(rig.host.app);
    expect(calls.sort()).toEqual([...ids, ...numbers].map((id) => [id, id]).sort());
    expect((await rig.events.list({ eventId: 'evt_aB' })).items).toMatchObject([{ eventId: 'evt_aB' }]);
  });

  it('take one id as separate events when the type or source differs', async () => {
    const payload = event('record');
    await rig.post('/main/acme', payload);
    await rig.post('/main/acme', { ...payload, type: 'other' });
    await rig.post('/narrow', payload);
    expect(await rig.count(payload.id)).toBe(3);
    await drainWebhooks(rig.host.app);
  });

  it('survive NUL in a payload, an id and an error', async () => {
    const payload = event('broken', { error: 'a\0b' });
    expect(await deliver(payload, 'failed')).toMatchObject({ payload, lastError: 'a\0b' });
    calls.length = 0;
    for (const id of ['nul\0a', 'nul\0b', 'nul\0a'])
      expect((await rig.post('/main/acme', { id, type: 'record' })).status).toBe(200);
    await drainWebhooks(rig.host.app);
    expect(calls).toHaveLength(2);
  });

  it('that time out see their signal abort, and are retried', async () => {
    const { attempts } = await rig.deliver('/slow', event('hang'));
    expect(attempts).toMatchObject([{ error: expect.stringContaining('handlerTimeout') }, { error: null }]);
    expect(calls).toEqual([attempts[0].error]);
  });

  it('run after the answer, no more of them at once than concurrency allows', async () => {
    for (let sent = 0; sent < 5; sent++) expect((await rig.post('/narrow', event('wait'))).status).toBe(200);
    await waitFor(() => expect(calls).toEqual([1, 2]));
    release.open();
    await drainWebhooks(rig.host.app);
    expect([calls.length, Math.max(...(calls as number[]))]).toEqual([5, 2]);
  });

  it('wait while any instance has paused their source', async () => {
    const other = await apps.start({ webhooks: { worker: false } });
    await other.events.pause('main');
    const payload = event('record');
    await rig.post('/main/acme', payload);
    await rig.deliver('/narrow', event('unhandled'), 'ignored');
    await drainWebhooks(rig.host.app);
    expect(await rig.stored(payload.id, 'pending')).toMatchObject({ attemptCount: 0 });
    expect(await rig.events.sources()).toContainEqual({ name: 'main', paused: true });
    await other.events.resume('main');
    await rig.stored(payload.id);
    expect(calls).toHaveLength(1);
    await expect(rig.events.pause('nope')).rejects.toThrow(/no such source/);
  });
});

it('a named handler keeps its progress across a rename, and a resend runs an event that was ignored', async () => {
  @Controller('renamed')
  class Before {
    @WebhookHandler('order', { name: 'mail' }) mail() {
      calls.push('mail');
    }
    @WebhookHandler('order') book() {
      throw new PermanentWebhookError('Broken.');
    }
  }
  @Controller('renamed')
  class After {
    @WebhookHandler('order', { name: 'mail' }) notify() {
      calls.push('mail');
    }
    @WebhookHandler(['order', 'refund']) book({ type }: WebhookEvent) {
      calls.push(type);
    }
  }
  const webhooks = { sources: { renamed: HMAC } };
  const [order, refund] = [event('order'), event('refund')];
  const before = await apps.start({ controllers: [Before], webhooks });
  await before.deliver('/renamed', order, 'failed');
  await before.deliver('/renamed', refund, 'ignored');
  await before.host.close();
  const after = await apps.start({ controllers: [After], webhooks });
  await after.deliver('/renamed', refund);
  await after.deliver('/renamed', order);
  expect(calls).toEqual(['mail', 'refund', 'order']);
});

describe.each(ADAPTERS)('an inline handler on %s, with worker: false', (adapter) => {
  const keys = generateKeyPairSync('ed25519');
  const slack = { scheme: 'slack', secret: 'slack-secret' } as const;
  const discord = {
    scheme: 'discord',
    publicKey: keys.publicKey.export({ type: 'spki', format: 'pem' }) as string,
  } as const;
  let broken = true;

  @Controller('slack')
  @WebhookSource('slack')
  class Slack {
    @WebhookHandler('/weather', { inline: true }) async weather(@WebhookPayload('text') city: string) {
      await sleep(30, calls.push(city));
      return { response_type: 'ephemeral', text: `Sunny in ${city}` };
    }
    @WebhookHandler('/echo', { inline: true }) echo(@WebhookPayload('text') text?: string) {
      return text;
    }
    @WebhookHandler('/flaky', { inline: true }) flaky() {
      if (broken) throw new Error('A private detail.');
      return 'Mended';
    }
    @WebhookHandler('/weather') audit() {
      calls.push('audit');
    }
  }
  @Controller('discord')
  @WebhookSource('discord')
  class Discord {
    @WebhookHandler('APPLICATION_COMMAND', { inline: true }) command(@WebhookPayload('data.name') name: string) {
      return { type: 4, data: { content: name } };
    }
  }
  const options = { adapter, controllers: [Slack, Discord], webhooks: { sources: { slack, discord }, worker: false } };
  let rig: Rig;
  apps.shared(
    () => options,
    (started) => (rig = started),
  );
  const command = (name: string, text?: string) =>
    signWebhook(slack, { payload: { command: name, text, trigger_id: adapter } });

  it('answers a Slack command and its copies from one run, and leaves other handlers to a worker', async () => {
    const other = await apps.start(options);
    const signed = command('/weather', 'Oslo');
    const answers = await Promise.all([rig, other, rig, other].map((each) => each.send('/slack', signed)));
    for (const answer of [...answers, await rig.send('/slack', signed)]) {
      expect(answer).toEqual({
        status: 200,
        type: 'application/json; charset=utf-8',
        text: '{"response_type":"ephemeral","text":"Sunny in Oslo"}',
      });
    }
    expect(calls).toEqual(['Oslo']);
    const worker = await apps.start({ ...options, webhooks: { ...options.webhooks, worker: true } });
    await drainWebhooks(worker.host.app);
    expect(calls).toEqual(['Oslo', 'audit']);
  });

  it.each([
    ['a\0b 🎉', 'text/plain; charset=utf-8'],
    ['<Response><Say>Hi</Say></Response>', 'text/xml; charset=utf-8'],
    [undefined, undefined],
  ])('repeats the reply %j', async (text, type) => {
    for (let copy = 0; copy < 2; copy++)
      expect(await rig.send('/slack', command('/echo', text))).toEqual({ status: 200, type, text: text ?? '' });
  });

  it('gives 500 and fails the event when it throws, and runs again for a resend', async () => {
    expect(await rig.send('/slack', command('/flaky'))).toMatchObject({ status: 500, text: 'Internal Server Error' });
    expect((await rig.events.list({ type: '/flaky' })).items[0]).toMatchObject({
      status: 'failed',
      lastError: 'A private detail.',
    });
    broken = false;
    expect(await rig.send('/slack', command('/flaky'))).toMatchObject({ status: 200, text: 'Mended' });
  });

  it('answers a Discord interaction, also while its source is paused', async () => {
    const send = (payload: object) =>
      rig.send('/discord', signWebhook(discord, { payload, privateKey: keys.privateKey }));
    await rig.events.pause('discord');
    expect((await send({ type: 1 })).text).toBe('{"type":1}');
    expect((await send({ id: adapter, type: 2, data: { name: 'roll' } })).text).toBe(
      '{"type":4,"data":{"content":"roll"}}',
    );
    await rig.events.resume('discord');
    await rig.stored(adapter);
  });
});

describe.each(ADAPTERS)('tenants on %s', (adapter) => {
  const name = `shops-${adapter}`;
  const context = new AsyncLocalStorage<string>();
  const source: SourceOptions = {
    scheme: 'hmac',
    async resolve({ params: { shop } }) {
      if (shop === 'down') throw new Error('The key store is down.');
      if (shop === 'keyless') return { secret: '', tenant: shop };
      return shop === 'unknown' ? null : { secret: `secret of ${shop}`, tenant: shop };
    },
    tenant: ({ payload }) => payload.shop,
    eventId: async ({ payload }) => payload.meta.uid,
    eventType: ({ payload }) => payload.meta.kind,
    accept: async ({ type }) => type !== 'noise',
  };
  @Controller('shops/:shop')
  class Shops {
    @WebhookHandler('order') order({ id, tenant }: WebhookEvent) {
      calls.push([id, tenant, context.getStore()]);
    }
    @WebhookHandler('ask', { inline: true }) ask() {
      const inherited = context.getStore();
      context.enterWith('left by a handler');
      return { inherited };
    }
  }
  let rig: Rig;
  apps.shared(
    () => ({
      adapter,
      controllers: [Shops],
      webhooks: { sources: { [name]: source } },
      configure: (app) =>
        app.use((_request: unknown, _response: unknown, next: () => void) => context.run('a request', next)),
    }),
    (started) => (rig = started),
  );
  const post = (
    shop: string,
    uid: unknown,
    { kind = 'order', signer = shop, ...fields }: Record<string, string> = {},
  ) =>
    rig.post(
      `/shops/${encodeURIComponent(shop)}`,
      { meta: { uid, kind }, ...fields },
      { scheme: 'hmac', secret: `secret of ${signer}` },
    );

  it("admit no event on another tenant's secret", async () => {
    const uid = `forged ${adapter}`;
    expect((await post('acme', uid, { signer: 'globex' })).status).toBe(401);
    expect((await post('globex', uid, { shop: 'acme' })).status).toBe(401);
    expect((await post('unknown', uid)).status).toBe(401);
    expect(await rig.count(uid)).toBe(0);
  });

  it('ask for a retry when a lookup or function fails, and tell the app which', async () => {
    const rejected = rig.notices('event.rejected');
    const answers = [
      await post('down', 'a'),
      await post('keyless', 'a'),
      await post('acme', {}),
      await rig.post('/shops/acme', {}, { scheme: 'hmac', secret: 'secret of acme' }),
    ];
    for (const answer of answers) expect(answer).toMatchObject({ status: 503, text: 'Service Unavailable' });
    expect(rejected.map(({ message }) => message)).toEqual(
      [/key store is down/, /secret is empty/, /eventId.*string or a number/, /eventId failed/].map((text) =>
        expect.stringMatching(text),
      ),
    );
  });

  it('answer what accept turns down, without storing it', async () => {
    expect((await post('acme', 'noise', { kind: 'noise' })).status).toBe(200);
    expect(await rig.count('noise')).toBe(0);
  });

  it('start each handler in a clean async context', async () => {
    const answers = [await post('globex', 1, { kind: 'ask' }), await post('globex', 2, { kind: 'ask' })];
    expect(answers.map(({ text }) => text)).toEqual(['{}', '{}']);
  });

  it('stay apart when their names differ only in case, accents or a trailing space', async () => {
    const tenants = ['acme', 'ACME', 'äcme', 'acme ', '0'];
    await Promise.all([...tenants, ...tenants].map((tenant) => post(tenant, 'same')));
    await drainWebhooks(rig.host.app);
    expect(calls.sort()).toEqual(tenants.map((tenant) => ['same', tenant, undefined]).sort());
    for (const tenant of tenants) {
      expect((await rig.events.forTenant(tenant).list({ source: name })).items).toMatchObject([{ tenant }]);
      expect((await rig.events.list({ source: name, tenant })).items).toMatchObject([{ tenant }]);
    }
  });

  it("cannot reach each other's events through forTenant", async () => {
    await post('initech', `private ${adapter}`);
    const { id } = await rig.stored(`private ${adapter}`);
    const other = rig.events.forTenant('Initech');
    expect(await other.get(id)).toBeNull();
    await expect(other.replay(id)).rejects.toThrow(/no such event/);
    await expect(other.discard(id)).rejects.toThrow(/no such event/);
    expect(await other.replayMany({ ids: [id], status: 'processed' })).toBe(0);
    expect(await other.purge({ ids: [id] })).toBe(0);
    await expect(other.list({ tenant: 'initech' })).rejects.toThrow(/tenant differs/);
    expect(() => other.forTenant('initech')).toThrow(/tenant differs/);
    await expect(other.pause(name)).rejects.toThrow(/every tenant/);
    expect(await rig.events.forTenant('initech').get(id)).toMatchObject({ attemptCount: 1, purged: false });
  });

  it.each([undefined, null, '', 0])('never take %j for everyone', async (value) => {
    const tenant = value as never;
    expect(() => rig.events.forTenant(tenant)).toThrow(/non-empty string/);
    for (const method of ['list', 'replayMany', 'purge'] as const)
      await expect(rig.events[method]({ tenant })).rejects.toThrow(/non-empty string/);
  });
});

describe('order', () => {
  const active = new Set<string>();
  const subscriptions = new Map<string, string>();
  let broken = true;

  @Controller('ordered')
  @WebhookSource('ordered')
  class Ordered {
    @WebhookHandler('step') async step({ payload: { key, number }, stale }: WebhookEvent) {
      if (active.has(key)) throw new PermanentWebhookError('Two at once.');
      await sleep(2, active.add(key));
      active.delete(key);
      calls.push([key, number, stale]);
    }
    @WebhookHandler('blocker') blocker() {
      throw broken ? new Error('Later.') : new PermanentWebhookError('Never.');
    }
  }
  @Controller('stripe')
  @WebhookSource('stripe')
  class Subscriptions {
    @WebhookHandler('customer.subscription.*') sync({ payload: { data }, stale }: WebhookEvent) {
      if (!stale) subscriptions.set(data.object.id, data.object.status);
    }
  }
  const stripe: SourceOptions = {
    scheme: 'stripe',
    secret: 'whsec_x',
    orderingKey: ({ payload }) => payload.data.object.id,
    version: ({ payload, type }) => payload.created * 2 + (type.endsWith('.created') ? 0 : 1),
  };
  const ordered: SourceOptions = {
    ...HMAC,
    retrySchedule: ['1h'],
    tenant: ({ payload }) => payload.tenant,
    orderingKey: ({ payload }) => payload.key,
    version: ({ payload }) => ('date' in payload ? new Date(payload.date) : payload.version),
  };
  const instances: Rig[] = [];
  for (const adapter of ADAPTERS) {
    apps.shared(
      () => ({ adapter, controllers: [Ordered, Subscriptions], webhooks: { sources: { ordered, stripe } } }),
      (rig) => instances.push(rig),
    );
  }
  const drain = () => Promise.all(instances.map(({ host }) => drainWebhooks(host.app)));

  it('holds for each key across instances', async () => {
    const keys = ['a', 'b', 'A'];
    const numbers = Array.from({ length: 8 }, (_, index) => index);
    await Promise.all(
      keys.map(async (key) => {
        for (const number of numbers) await instances[number % 2].post('/ordered', event('step', { key, number }));
      }),
    );
    await drain();
    for (const key of keys)
      expect(calls.filter((call: any) => call[0] === key)).toEqual(numbers.map((number) => [key, number, false]));
  });

  it.each(['fails', 'is discarded'])(
    "blocks a key, and no other tenant's, until its retrying event %s",
    async (key) => {
      broken = true;
      const [rig, other] = instances;
      const [blocker, next] = [event('blocker', { key }), event('step', { key, number: 1 })];
      await rig.post('/ordered', blocker);
      await other.post('/ordered', next);
      await rig.deliver('/ordered', event('step', { key, number: 2, tenant: 7 }));
      await drain();
      expect(calls).toEqual([[key, 2, false]]);
      broken = false;
      await rig.events[key === 'fails' ? 'replay' : 'discard']((await rig.stored(blocker.id, 'pending')).id);
      await rig.stored(next.id);
    },
  );

  it.each([
    ['numbers', [{ version: 9 }, { version: 10 }, { version: 10 }, { version: 9 }, {}, { version: 9 }], [3, 5]],
    ['times', [{ version: '2026-01-01T12:00:00Z' }, { version: '2026-01-01T13:00:00+02:00' }], [1]],
    ['dates', [{ date: 'junk' }, { date: 2000 }, { date: 1000 }], [2]],
  ])('calls an event stale only after a strictly newer version: %s', async (key, versions, stale) => {
    for (const [number, version] of versions.entries())
      await instances[0].post('/ordered', event('step', { key, number, ...version }));
    await drain();
    expect(calls).toEqual(versions.map((_, number) => [key, number, stale.includes(number)]));
  });

  it('leaves a Stripe subscription active when .updated arrives before .created', async () => {
    const change = (type: string, created: number, status: string) =>
      event(`customer.subscription.${type}`, { created, data: { object: { id: 'sub_1', status } } });
    const created = change('created', 100, 'incomplete');
    await instances[0].post('/stripe', change('updated', 100, 'active'), stripe);
    await instances[1].post('/stripe', created, stripe);
    await instances[0].stored(created.id);
    expect(subscriptions.get('sub_1')).toBe('active');
  });
});

describe('the repository', () => {
  let rig: Rig;
  const stored: ProcessedEvent[] = [];
  @WebhookSource('listed')
  class Listed {
    @WebhookHandler('a.*') handle({ type }: WebhookEvent) {
      if (type === 'a.bad') throw new PermanentWebhookError('Bad.');
    }
  }
  apps.shared(
    () => ({ controllers: [routeFor('listed')], providers: [Listed], webhooks: { sources: { listed: HMAC } } }),
    async (started) => {
      rig = started;
      for (const [type, status] of [
        ['a.one', 'processed'],
        ['A.one', 'ignored'],
        ['a.bad', 'failed'],
        ['a_one', 'ignored'],
        ['a.one', 'processed'],
      ] as const) {
        stored.push(await sleep(2, await rig.deliver('/listed', event(type), status)));
      }
    },
  );
  const positions = (items: ProcessedEvent[]) => items.map(({ id }) => stored.findIndex((each) => each.id === id));

  it.each<[string, () => EventFilter, number[]]>([
    ['nothing', () => ({ status: undefined }), [4, 3, 2, 1, 0]],
    ['status', () => ({ status: 'ignored' }), [3, 1]],
    ['type', () => ({ type: 'a.one' }), [4, 0]],
    ['a prefix', () => ({ type: 'a.*' }), [4, 2, 0]],
    ['a prefix with an underscore', () => ({ type: 'a_*' }), [3]],
    ['time', () => ({ since: stored[1].receivedAt, until: stored[3].receivedAt }), [2, 1]],
    ['ids', () => ({ ids: [stored[0].id, stored[2].id, 'junk'] }), [2, 0]],
    ['no ids', () => ({ ids: [] }), []],
  ])('lists newest first by %s', async (_, filter, expected) => {
    const { items, nextCursor } = await rig.events.list({ source: 'listed', ...filter() });
    expect([positions(items), nextCursor]).toEqual([expected, null]);
  });

  it('pages without gaps or repeats while events arrive', async () => {
    const first = await rig.events.list({ limit: 2 });
    await rig.deliver('/listed', event('a.one'));
    const second = await rig.events.list({ limit: 2, cursor: first.nextCursor });
    expect(positions([...first.items, ...second.items])).toEqual([4, 3, 2, 1]);
    expect(first.items[0]).toBeInstanceOf(ProcessedEvent);
  });

  it.each([{ status: 'done' }, { limit: 0 }, { cursor: 'junk' }, { since: 'yesterday' }, { staus: 'failed' }])(
    'refuses the filter %j',
    async (filter) => {
      await expect(rig.events.list(filter as never)).rejects.toThrow(`filter.${Object.keys(filter)[0]}`);
    },
  );

  it("has no event under an unknown id, or under the provider's", async () => {
    for (const id of ['999999', 'junk', stored[0].eventId]) expect(await rig.events.get(id)).toBeNull();
    await expect(rig.events.replay(stored[0].eventId)).rejects.toThrow(/not the provider's eventId/);
  });
});
