import { once } from 'node:events';
import { request } from 'node:http';
import { brotliCompressSync, deflateSync, gzipSync } from 'node:zlib';
import {
  Body,
  Catch,
  Controller,
  Get,
  Injectable,
  Module,
  Post,
  Req,
  Res,
  SetMetadata,
  UseGuards,
  UseInterceptors,
  ValidationPipe,
  Version,
  VersioningType,
  type ArgumentsHost,
  type CallHandler,
  type ExecutionContext,
  type MiddlewareConsumer,
  RequestMethod,
} from '@nestjs/common';
import { APP_GUARD, Reflector, RouterModule } from '@nestjs/core';
import { DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { IsString } from 'class-validator';
import {
  isWebhookRoute,
  RawBodyInterceptor,
  WebhookEvent,
  WebhookHandler,
  WebhookPayload,
  WebhookSignatureGuard,
  WebhooksModule,
  WebhookSource,
} from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { map } from 'rxjs';
import Stripe from 'stripe';
import { ADAPTERS, waitFor } from '../support/app.js';
import { require } from './common-js.js';
import { event, HMAC, routeFor, useApps, type Rig } from './rig.js';

const { SkipThrottle, ThrottlerGuard, ThrottlerModule } = require('@nestjs/throttler');
const apps = useApps();

const STRIPE = { scheme: 'stripe', secret: 'whsec_current' } as const;
const GITHUB = { scheme: 'github', secret: 'github-secret' } as const;
const SLACK = { scheme: 'slack', secret: 'slack-secret' } as const;
const META = { scheme: 'meta', secret: 'meta-secret', verifyToken: 'meta-token' } as const;
const TWILIO = { scheme: 'twilio', secret: 'twilio-token', publicUrl: 'https://api.example.com' } as const;
const LIMIT = 200_000;

describe.each(ADAPTERS)('on %s', (adapter) => {
  describe('a request', () => {
    const seen: WebhookEvent[] = [];
    const sources = {
      plain: { ...HMAC, bodyLimit: LIMIT },
      labelled: { ...HMAC, eventId: ({ headers }: { headers: Record<string, string | undefined> }) => headers['x-id'] },
      stripe: { ...STRIPE, secret: ['whsec_previous\n', STRIPE.secret] },
      github: GITHUB,
      twilio: TWILIO,
      slack: SLACK,
    };
    const controllers = Object.keys(sources).map((name) => {
      @Controller(name)
      @WebhookSource(name)
      class Hooks {
        @WebhookHandler('*') all(received: WebhookEvent) {
          seen.push(received);
        }
      }
      return Hooks;
    });

    const reached: unknown[] = [];
    @Controller('own')
    class Ordinary {
      @Post('both')
      @WebhookSource('stripe')
      @UseGuards(WebhookSignatureGuard)
      @UseInterceptors(RawBodyInterceptor)
      both(@Req() { rawBody }: { rawBody: Buffer }, @Body() body: unknown) {
        reached.push(body);
        return { raw: rawBody.toString(), body };
      }
      @Post('guard')
      @WebhookSource('slack')
      @UseGuards(WebhookSignatureGuard)
      guard(@Body() body: unknown) {
        return body;
      }
      @Post('raw')
      @UseInterceptors(RawBodyInterceptor)
      raw(@Req() { rawBody }: { rawBody: Buffer }, @Body() body: unknown) {
        return { raw: rawBody.toString(), body };
      }
      @Post('echo') echo(@Body() body: unknown) {
        return body;
      }
    }

    abstract class Verified {
      @Post('check') @UseGuards(WebhookSignatureGuard) check(@Body('id') id: string) {
        return id;
      }
    }
    @Controller('first')
    @WebhookSource('plain')
    class First extends Verified {}
    @Controller('second')
    @WebhookSource('stripe')
    class Second extends Verified {}

    @Controller('enhanced')
    @WebhookSource('slack')
    @UseGuards(WebhookSignatureGuard)
    @UseInterceptors(RawBodyInterceptor)
    class Enhanced {
      @WebhookHandler('/hello', { inline: true }) hello() {
        return 'hi';
      }
    }

    let rig: Rig;
    apps.shared(
      () => ({ adapter, controllers: [...controllers, Ordinary, First, Second, Enhanced], webhooks: { sources } }),
      (started) => (rig = started),
    );
    const handled = (id: string) => waitFor(() => seen.find((each) => each.id === id) ?? null);
    const stripeSigned = (payload: string, secret: string, age = 0) => ({
      body: payload,
      headers: {
        'content-type': 'application/json; charset=utf-8',
        'stripe-signature': Stripe.webhooks.generateTestHeaderString({
          payload,
          secret,
          timestamp: Math.floor(Date.now() / 1000) - age,
        }),
      },
    });

    it.each(['whsec_current', 'whsec_previous'])(
      'signed by the stripe SDK with %s reaches its handler intact',
      async (secret) => {
        const payload = event('invoice.paid', { data: { object: { name: 'Zoë 🎉' } } });
        const signed = stripeSigned(JSON.stringify(payload, null, 2), secret);
        const credentials = { authorization: 'Basic abc', cookie: 'a=b', 'x-api-key': 'key' };
        expect((await rig.send('/stripe', { ...signed, headers: { ...signed.headers, ...credentials } })).status).toBe(
          200,
        );

        const received = await handled(payload.id);
        expect(received).toMatchObject({
          source: 'stripe',
          type: 'invoice.paid',
          payload,
          attempt: 1,
          stale: false,
          tenant: undefined,
          params: {},
        });
        expect(received.rawBody.toString()).toBe(signed.body);
        expect(Math.abs(+received.receivedAt - Date.now())).toBeLessThan(60_000);
        expect(received.signal.aborted).toBe(false);
        for (const { headers } of [received, await rig.stored(payload.id)]) {
          expect(headers).toMatchObject(signed.headers);
          expect(Object.keys(headers).filter((name) => name in credentials)).toEqual([]);
        }
        expect(JSON.stringify(received)).not.toContain('whsec_');
      },
    );

    it('of every example that GitHub publishes reaches its handler intact', async () => {
      const kinds: { name: string; examples: { action?: string }[] }[] = require('@octokit/webhooks-examples');
      const examples = kinds.flatMap(({ name, examples }) =>
        examples.map((payload, index) => ({
          id: `${adapter}-${name}-${index}`,
          name,
          action: payload.action,
          body: JSON.stringify(payload),
        })),
      );
      expect(examples.length).toBeGreaterThan(300);
      const statuses = await Promise.all(
        examples.map(async ({ id, name, body }) => {
          const headers = { 'x-github-event': name, 'x-github-delivery': id };
          return (await rig.send('/github', signWebhook(GITHUB, { payload: body, headers }))).status;
        }),
      );
      expect(new Set(statuses)).toEqual(new Set([200]));
      await drainWebhooks(rig.host.app);
      expect(
        seen
          .filter(({ source }) => source === 'github')
          .map(({ id, type, payload }) => `${id} ${type} ${JSON.stringify(payload)}`)
          .sort(),
      ).toEqual(
        examples.map(({ id, name, action, body }) => `${id} ${action ? `${name}.${action}` : name} ${body}`).sort(),
      );
    });

    it.each([
      ['a form', 'application/x-www-form-urlencoded', 'a=%F0%9F%8E%89&b=x+y', { a: '🎉', b: 'x y' }],
      ['text', 'text/plain', 'héllo 🎉', 'héllo 🎉'],
      ['JSON labelled as text', 'text/plain', '{"a":"🎉"}', { a: '🎉' }],
      ['+json', 'application/cloudevents+json', '{"a":"🎉"}', { a: '🎉' }],
      ['charset=UTF8', 'application/json; charset=UTF8', '{"a":"🎉"}', { a: '🎉' }],
      ['a BOM', 'application/json', '\uFEFF{"a":"🎉"}', { a: '🎉' }],
      ['no content type', undefined, '{"a":"🎉"}', { a: '🎉' }],
      ['a malformed content type', 'json', '{"a":"🎉"}', { a: '🎉' }],
      ['no body', undefined, '', ''],
    ])('with %s verifies on its bytes', async (name, type, body, payload) => {
      const id = `${adapter} ${name}`;
      const { 'x-signature': signature } = signWebhook(HMAC, { payload: body }).headers;
      const headers = { 'x-signature': signature, 'x-id': id, ...(type && { 'content-type': type }) };
      expect((await rig.send('/labelled', { headers, body })).status).toBe(200);
      for (const received of [await handled(id), await rig.stored(id)]) {
        expect(received.payload).toEqual(payload);
        expect(received.rawBody.toString()).toBe(body);
      }
    });

    it('keeps an emoji that is split across chunks', async () => {
      const payload = event('note', { text: '🎉' });
      const { headers, body } = signWebhook(HMAC, { payload });
      const bytes = Buffer.from(body);
      expect((await rig.send('/plain', { headers, body: [bytes.subarray(0, -4), bytes.subarray(-4)] })).status).toBe(
        200,
      );
      expect((await handled(payload.id)).payload).toEqual(payload);
    });

    it.each(['/plain/', '/plain?a=1', '/plain/?a=1'])('is received at %s', async (path) => {
      await rig.deliver(path, event('note'));
    });

    const compressed = (payload: object, encoding: string, pack: (body: string) => Buffer) => {
      const { headers, body } = signWebhook(HMAC, { payload });
      return rig.send('/plain', { headers: { ...headers, 'content-encoding': encoding }, body: pack(body) });
    };

    it.each([
      ['gzip', 10, gzipSync],
      ['GZIP', 150_000, gzipSync],
      ['deflate', 10, deflateSync],
      ['br', 10, brotliCompressSync],
    ])('is inflated from %s to %d bytes', async (encoding, size, pack) => {
      const payload = event('note', { text: 'x'.repeat(size) });
      expect((await compressed(payload, encoding, pack)).status).toBe(200);
      expect((await handled(payload.id)).payload).toEqual(payload);
    });

    it('is refused when its compression is corrupt, unknown or hides a large body', async () => {
      expect((await compressed(event('note'), 'gzip', (body) => gzipSync(body).subarray(0, 30))).status).toBe(400);
      expect((await compressed(event('note'), 'compress', gzipSync)).status).toBe(400);
      expect((await compressed(event('note', { text: 'x'.repeat(LIMIT) }), 'gzip', gzipSync)).status).toBe(413);
    });

    it('may be exactly as large as the limit', async () => {
      const ofSize = (size: number) => signWebhook(HMAC, { payload: JSON.stringify(event('note')).padEnd(size) });
      expect((await rig.send('/plain', ofSize(LIMIT))).status).toBe(200);
      const { headers, body } = ofSize(LIMIT + 1);
      expect((await rig.send('/plain', { headers, body: [Buffer.from(body)] })).status).toBe(413);
    });

    it("may be larger than the adapter's own limit, which other routes keep", async () => {
      const payload = event('note', { text: 'x'.repeat(1_100_000) });
      expect((await rig.post('/stripe', payload, STRIPE)).status).toBe(200);
      const headers = { 'content-type': 'application/json' };
      const refused = await rig.send('/own/echo', {
        headers: { ...headers, connection: 'keep-alive' },
        body: JSON.stringify(payload),
      });
      expect(refused.status).toBe(413);
      expect((await rig.send('/own/echo', { headers, body: '{"a": 1}' })).text).toBe('{"a":1}');
    });

    it.each([
      ['no signature', '/stripe', {}, 1000, 401],
      ['a stale time', '/stripe', stripeSigned('{}', STRIPE.secret, 3600).headers, 1000, 401],
      ['more than 5 MiB', '/labelled', signWebhook(HMAC, { payload: {} }).headers, 5 * 2 ** 20 + 1, 413],
      ['more than 25 MiB', '/github', signWebhook(GITHUB, { payload: {} }).headers, 25 * 2 ** 20 + 1, 413],
    ])('with %s is refused before its body is sent', async (_, path, headers, length, status) => {
      const sent = request(rig.host.url + path, { method: 'POST', headers: { ...headers, 'content-length': length } });
      sent.flushHeaders();
      const [response] = await once(sent, 'response');
      sent.destroy();
      expect(response.statusCode).toBe(status);
    });

    it('with a faulty signature gets a plain 401, and is not stored', async () => {
      const payload = event('note');
      const { headers, body } = signWebhook(HMAC, { payload });
      const good = headers['x-signature'];
      for (const signature of [
        '',
        good.slice(2),
        `${good}00`,
        'z'.repeat(64),
        'é'.repeat(64),
        '0'.repeat(64),
        [good, good],
      ]) {
        expect(await rig.send('/plain', { headers: { ...headers, 'x-signature': signature }, body })).toMatchObject({
          status: 401,
          text: 'Unauthorized',
        });
      }
      expect((await rig.send('/plain', { headers, body: `${body} ` })).status).toBe(401);
      expect(await rig.count(payload.id)).toBe(0);
    });

    it.each([
      ['broken', '{"id":'],
      ['nested too deeply', `{"id":"deep","a":${'['.repeat(5000)}${']'.repeat(5000)}}`],
    ])('that is %s gets 400 when signed, and 401 when not', async (_, body) => {
      const headers = { 'content-type': 'application/json' };
      expect((await rig.send('/plain', signWebhook(HMAC, { payload: body, headers }))).status).toBe(400);
      expect(
        (await rig.send('/plain', signWebhook({ ...HMAC, secret: 'other' }, { payload: body, headers }))).status,
      ).toBe(401);
    });

    it('without an id gets 400, which names eventId', async () => {
      expect(await rig.post('/plain', { type: 'note' })).toMatchObject({
        status: 400,
        text: expect.stringContaining('sources.plain.eventId'),
      });
    });

    it("of Twilio runs 'sent' and 'delivered' of one message, and a repeated 'sent' not again", async () => {
      for (const MessageStatus of ['sent', 'delivered', 'sent']) {
        const signed = signWebhook(TWILIO, { payload: { MessageSid: adapter, MessageStatus }, url: '/twilio' });
        expect(await rig.send('/twilio', signed)).toMatchObject({ status: 200, text: '<Response/>' });
      }
      await drainWebhooks(rig.host.app);
      expect(seen.filter(({ source }) => source === 'twilio').map(({ type }) => type)).toEqual([
        'message.sent',
        'message.delivered',
      ]);
    });

    it.each([
      ['missing-header', /stripe-signature/, '/stripe', () => ({ body: '{}' })],
      ['stale-timestamp', /60\d s in the past/, '/stripe', () => stripeSigned('{}', STRIPE.secret, 600)],
      ['stale-timestamp', /\d+ s in the future/, '/stripe', () => stripeSigned('{}', STRIPE.secret, -600)],
      ['signature-mismatch', /No secret/, '/stripe', () => stripeSigned('{}', 'whsec_wrong')],
      [
        'signature-mismatch',
        /publicUrl/,
        '/twilio',
        () => signWebhook({ ...TWILIO, publicUrl: 'https://other.example.com' }, { payload: { a: 1 }, url: '/twilio' }),
      ],
    ])('refused for %s is explained to the app alone: %s', async (reason, message, path, sign) => {
      const rejected = rig.notices('event.rejected');
      expect(await rig.send(path, sign())).toMatchObject({ status: 401, text: 'Unauthorized' });
      expect(rejected).toEqual([
        { source: path.slice(1), status: 401, reason, message: expect.stringMatching(message) },
      ]);
      const log = rig.host.logs.map((entry) => entry.message).join('\n');
      expect(log).toMatch(message);
      expect(log).not.toMatch(/whsec_(current|previous)|twilio-token/);
    });

    it('in a flood of forgeries is counted, and few are logged', async () => {
      const rejected = rig.notices('event.rejected');
      const before = rig.host.logs.length;
      await Promise.all(Array.from({ length: 60 }, () => rig.send('/github', { body: '{}' })));
      expect(rejected).toHaveLength(60);
      expect(rig.host.logs.length - before).toBeGreaterThan(0);
      expect(rig.host.logs.length - before).toBeLessThanOrEqual(10);
    });

    it('to an ordinary route is verified and parsed, and not stored', async () => {
      const payload = event('note');
      const signed = stripeSigned(JSON.stringify(payload, null, 1), STRIPE.secret);
      const { status, text } = await rig.send('/own/both', signed);
      expect([status, JSON.parse(text)]).toEqual([201, { raw: signed.body, body: payload }]);
      expect((await rig.send('/own/both', stripeSigned(signed.body, 'whsec_wrong'))).status).toBe(401);
      expect((await rig.send('/own/both', stripeSigned('{', STRIPE.secret))).status).toBe(400);
      expect(reached).toEqual([payload]);
      expect(await rig.count(payload.id)).toBe(0);
    });

    it('to a route with the guard alone has a body, unless it is a handshake', async () => {
      expect((await rig.post('/own/guard', { a: 1 }, SLACK)).text).toBe('{"a":1}');
      expect((await rig.post('/own/guard', { type: 'url_verification', challenge: 'c' }, SLACK)).text).toBe(
        '{"challenge":"c"}',
      );
      const form = { 'content-type': 'application/x-www-form-urlencoded' };
      expect(await rig.send('/own/guard', { headers: form, body: 'ssl_check=1&command=/x' })).toMatchObject({
        status: 200,
        text: '',
      });
    });

    it('to a route with the interceptor alone needs no signature', async () => {
      const headers = { 'content-type': 'application/json' };
      expect(JSON.parse((await rig.send('/own/raw', { headers, body: '{"a": 1}' })).text)).toEqual({
        raw: '{"a": 1}',
        body: { a: 1 },
      });
      expect((await rig.send('/own/raw', { headers, body: '{' })).status).toBe(400);
    });

    it("to an inherited route is checked against its own controller's source", async () => {
      expect((await rig.post('/first/check', { id: 'one' }, HMAC)).text).toBe('one');
      expect((await rig.post('/second/check', { id: 'two' }, STRIPE)).text).toBe('two');
      expect((await rig.post('/first/check', { id: 'three' }, STRIPE)).status).toBe(401);
    });

    it('is handled as usual when the controller also names the guard and the interceptor', async () => {
      const command = { command: '/hello', trigger_id: adapter };
      expect(await rig.post('/enhanced', command, SLACK)).toMatchObject({ status: 200, text: 'hi' });
      expect((await rig.post('/enhanced', command, { ...SLACK, secret: 'other' })).status).toBe(401);
    });
  });

  describe('an app with its own parsers, prefix, versions, middleware and global enhancers', () => {
    const calls: string[] = [];
    const Public = () => SetMetadata('public', true);
    class NoteDto {
      @IsString() text!: string;
    }

    @Injectable()
    class AuthGuard {
      constructor(private readonly reflector: Reflector) {}
      canActivate(context: ExecutionContext) {
        calls.push('guard');
        return this.reflector.get('public', context.getHandler()) === true;
      }
    }

    @Injectable()
    class BlockList {
      constructor(readonly reflector: Reflector) {}
      canActivate(context: ExecutionContext) {
        return !context.switchToHttp().getRequest().headers['x-blocked'];
      }
    }

    @Catch()
    class SwallowingFilter {
      async catch(error: { status?: number }, host: ArgumentsHost) {
        calls.push('filter');
        await host
          .switchToHttp()
          .getResponse()
          .status(error.status ?? 500)
          .send('filtered');
      }
    }

    @Controller('hooks')
    @WebhookSource('busy')
    class Hooks {
      @WebhookHandler('note') note(@WebhookPayload() note: NoteDto) {
        calls.push(`note ${note.text}`);
      }
      @WebhookHandler('ask', { inline: true }) ask() {
        return { exact: true };
      }
      @WebhookHandler('fail') fail() {
        throw new Error('Broken.');
      }
      @WebhookHandler('one') @Post('shared') one() {}
      @WebhookHandler('two') @Post('/shared/') two() {}
      @WebhookHandler('three') @Post('shared') @Version('2') three() {}
      @Get('status') status() {}
    }
    @Controller('/hooks/')
    @WebhookSource('busy')
    class MoreHooks {
      @WebhookHandler('more') more() {}
    }
    @Controller('echo')
    class Echo {
      @Post() @Public() echo(@Body() body: NoteDto) {
        return body;
      }
    }
    @Module({ controllers: [routeFor('meta', 'hooks')] })
    class MetaModule {}

    const middleware = (name: string) => (_request: unknown, _response: unknown, next: () => void) => {
      calls.push(name);
      next();
    };
    @Module({
      controllers: [Hooks, MoreHooks, Echo],
      providers: [
        { provide: APP_GUARD, useClass: AuthGuard },
        { provide: APP_GUARD, useClass: ThrottlerGuard },
      ],
    })
    class BusyModule {
      configure(consumer: MiddlewareConsumer) {
        consumer.apply(middleware('everywhere')).forRoutes({ path: '*rest', method: RequestMethod.ALL });
        consumer.apply(middleware('controller')).forRoutes(Hooks);
      }
    }

    let rig: Rig;
    let documented: string[];
    apps.shared(
      () => ({
        adapter,
        nest: { rawBody: true },
        imports: [
          BusyModule,
          MetaModule,
          RouterModule.register([{ path: 'meta', module: MetaModule }]),
          ThrottlerModule.forRoot([{ ttl: 60_000, limit: 2 }]),
          WebhooksModule.forRootAsync({
            inject: [Reflector],
            useFactory: async () => ({
              sources: { busy: { ...HMAC, retrySchedule: [] }, meta: META },
              routeDecorators: [Public(), SkipThrottle(), UseGuards(BlockList)],
            }),
          }),
        ],
        configure(app) {
          if (adapter === 'express') app.use(require('express').json({ limit: 100 }));
          else
            (app as any).useBodyParser('application/json', { bodyLimit: 100 }, (_: unknown, body: Buffer, done: any) =>
              done(null, JSON.parse(String(body))),
            );
          app.setGlobalPrefix('api').enableVersioning({ type: VersioningType.URI, defaultVersion: '1' });
          app.useGlobalPipes(new ValidationPipe({ whitelist: true, forbidNonWhitelisted: true }));
          app.useGlobalFilters(new SwallowingFilter());
          app.useGlobalInterceptors({
            intercept(_context: ExecutionContext, next: CallHandler) {
              calls.push('interceptor');
              return next.handle().pipe(map((data) => ({ data })));
            },
          });
          documented = Object.keys(SwaggerModule.createDocument(app, new DocumentBuilder().build()).paths);
        },
      }),
      (started) => (rig = started),
    );
    beforeEach(() => void (calls.length = 0));

    it('shows each of them the route once, and never the handler', async () => {
      await rig.deliver('/api/v1/hooks?x=1', event('note', { text: 'hello', unknown: 'x'.repeat(200) }));
      expect(calls).toEqual(['everywhere', 'controller', 'guard', 'interceptor', 'note hello']);
    });

    it('keeps handshakes and replies exact', async () => {
      expect((await rig.post('/api/v1/hooks', event('ask'))).text).toBe('{"exact":true}');
      const query = 'hub.mode=subscribe&hub.verify_token=meta-token&hub.challenge=42';
      expect(await rig.send(`/api/v1/meta/hooks?${query}`, { method: 'GET' })).toMatchObject({
        status: 200,
        text: '42',
      });
      expect(await rig.post('/api/v1/hooks', event('ask'), { ...HMAC, secret: 'other' })).toMatchObject({
        status: 401,
        text: 'Unauthorized',
      });
      expect(rig.host.logs.filter(({ level }) => level === 'error')).toEqual([]);
    });

    it("does not let a filter swallow a handler's failure", async () => {
      expect(await rig.deliver('/api/v1/hooks', event('fail'), 'failed')).toMatchObject({ lastError: 'Broken.' });
    });

    it('lets handlers and controllers share a path', async () => {
      await rig.deliver('/api/v1/hooks/shared', event('one'));
      await rig.deliver('/api/v1/hooks/shared', event('two'));
      await rig.deliver('/api/v2/hooks/shared', event('three'));
      await rig.deliver('/api/v1/hooks', event('more'));
    });

    it('runs a guard class from routeDecorators', async () => {
      expect(
        (await rig.send('/api/v1/hooks', signWebhook(HMAC, { payload: event('more'), headers: { 'x-blocked': '1' } })))
          .status,
      ).toBe(403);
    });

    it('leaves the other routes as they were', async () => {
      const echo = (body: object) =>
        rig.send('/api/v1/echo', { headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) });
      expect((await echo({ text: 'a' })).text).toBe('{"data":{"text":"a"}}');
      expect((await echo({ text: 'a', unknown: 1 })).status).toBe(400);
      expect((await echo({ text: 'a' })).status).toBe(429);
      expect((await echo({ text: 'a'.repeat(200) })).status).toBe(413);
      expect((await rig.send('/api/v1/hooks/status', { method: 'GET' })).status).toBe(403);
    });

    it('keeps the generated routes out of Swagger', () => {
      expect(documented).toEqual(['/api/v1/hooks/status', '/api/v1/echo']);
    });
  });

  it('isWebhookRoute is true exactly where a signature is checked', async () => {
    @Controller('only')
    class Hooks {
      @WebhookHandler('note') note() {}
      @Post('guarded') @UseGuards(WebhookSignatureGuard) guarded() {}
      @Post('raw') @UseInterceptors(RawBodyInterceptor) raw() {}
      @Post('other') other() {}
    }
    const rig = await apps.start({
      adapter,
      controllers: [Hooks],
      webhooks: { sources: { only: HMAC } },
      configure: (app) => app.useGlobalGuards({ canActivate: isWebhookRoute }),
    });
    const answers = await Promise.all(
      ['', '/guarded', '/raw', '/other'].map((path) => rig.post(`/only${path}`, event('note'))),
    );
    expect(answers.map(({ status }) => status)).toEqual([200, 201, 403, 403]);
  });

  it('uses the bytes of a host that has drained the stream, or says that there are none', async () => {
    const rig = await apps.start({
      adapter,
      controllers: [routeFor('hosted')],
      webhooks: { sources: { hosted: HMAC } },
    });
    const server = rig.host.app.getHttpServer();
    const [listener] = server.listeners('request');
    server.removeAllListeners('request').on('request', async (incoming: any, response: unknown) => {
      const bytes = Buffer.concat(await incoming.toArray());
      listener(
        Object.assign(
          incoming,
          { body: JSON.parse(String(bytes)) },
          incoming.url.endsWith('?keep') && { rawBody: bytes },
        ),
        response,
      );
    });
    await rig.deliver('/hosted?keep', event('note'), 'ignored');
    expect(await rig.post('/hosted', event('note'))).toMatchObject({
      status: 500,
      text: expect.stringContaining('request.rawBody'),
    });
  });
});

describe('start-up', () => {
  const sources = { first: HMAC };
  // Bad options leave no app to close, so the app's pool must never open.
  const typeorm = { manualInitialization: true };

  it.each([
    [{ secret: undefined }, /sources\.shop\.secret is missing/],
    [{ secret: '' }, /sources\.shop\.secret is empty/],
    [{ secret: [HMAC.secret, undefined] }, /sources\.shop\.secret\[1\]/],
    [{ scheme: 'strype' }, /sources\.shop\.scheme.*stripe/],
    [{ scheme: 'twilio' }, /sources\.shop\.publicUrl is required/],
    [{ tolerance: 300 }, /sources\.shop\.tolerance must be a duration with a unit/],
    [{ retrySchedule: ['5s', 10] }, /sources\.shop\.retrySchedule/],
    [{ handlerTimeout: '30' }, /sources\.shop\.handlerTimeout/],
    [{ bodyLimit: '1mb' }, /sources\.shop\.bodyLimit/],
    [{ concurrency: 0 }, /sources\.shop\.concurrency/],
    [{ eventId: 'id' }, /sources\.shop\.eventId must be a function/],
    [{ version: () => 1 }, /sources\.shop\.version needs orderingKey/],
    [{ secrett: HMAC.secret }, /sources\.shop\.secrett is not known/],
  ])('refuses %j, and never shows the secret', async (options, message) => {
    const failure = await apps
      .start({ typeorm, webhooks: { sources: { shop: { ...HMAC, ...options } as never } } })
      .catch((error) => error);
    expect(failure).toMatchObject({ name: 'WebhookConfigError', message: expect.stringMatching(message) });
    expect(failure.stack).not.toContain(HMAC.secret);
  });

  it('checks what forRootAsync gives', async () => {
    const imports = [WebhooksModule.forRootAsync({ useFactory: async () => ({ shutdownTimeout: 20 as never }) })];
    await expect(apps.start({ typeorm, imports })).rejects.toThrow(/shutdownTimeout must be a duration/);
  });

  @WebhookSource('nope')
  class Unknown {
    @WebhookHandler('a') a() {}
  }
  class Unrouted {
    @WebhookHandler('a') a() {}
  }
  @Controller()
  class WantsRequest {
    @WebhookHandler('a') a(@Req() _request: unknown) {}
  }
  @Controller()
  class WantsResponse {
    @WebhookHandler('a') a(@Res() _response: unknown) {}
  }
  @Controller()
  class TwoReplies {
    @WebhookHandler('a.*', { inline: true }) a() {}
    @WebhookHandler('a.b', { inline: true }) b() {}
  }
  @Controller()
  class OneName {
    @WebhookHandler('a', { name: 'same' }) a() {}
    @WebhookHandler('b', { name: 'same' }) b() {}
  }
  @Controller()
  class Shadowed {
    @WebhookHandler('a') a() {}
    @Post() b() {}
  }
  const two = { sources: { ...sources, second: HMAC } };

  it.each([
    [/Unknown\.a names the unknown source 'nope'.*first/, { providers: [Unknown] }],
    [/No route receives the source 'first'.*Unrouted\.a/, { providers: [Unrouted] }],
    [/Unrouted\.a does not say which source/, { providers: [Unrouted], webhooks: two }],
    [/unknown source 'nope'/, { controllers: [routeFor('nope')] }],
    [/WantsRequest\.a.*@Req\(\)/, { controllers: [WantsRequest] }],
    [/WantsResponse\.a.*@Res\(\)/, { controllers: [WantsResponse] }],
    [/both inline/, { controllers: [TwoReplies] }],
    [/named 'same'/, { controllers: [OneName] }],
    [/two POST routes/, { controllers: [Shadowed] }],
    [
      /different sources at one path/,
      { controllers: [routeFor('first', 'x'), routeFor('second', '/x')], webhooks: two },
    ],
  ])('fails with %s', async (message, options) => {
    await expect(apps.start({ webhooks: { sources }, ...options })).rejects.toThrow(message);
  });

  it.each([[''], ['*.paid'], [[]]])('refuses the type %j', (types) => {
    expect(() => WebhookHandler(types)(Unrouted.prototype, 'a', {})).toThrow(/Unrouted\.a needs an event type/);
  });

  it('gives a controller that serves several apps in turn the routes of each', async () => {
    @Controller('again')
    class Again {
      @WebhookHandler('note') @Post('here') note() {}
    }
    for (const [name, adapter] of [
      ['one', 'express'],
      ['two', 'fastify'],
      ['three', 'express'],
    ] as const) {
      const rig = await apps.start({ adapter, controllers: [Again], webhooks: { sources: { [name]: HMAC } } });
      expect(await rig.deliver('/again/here', event('note'))).toMatchObject({ source: name });
      expect((await rig.post('/again', event('note'))).status).toBe(404);
    }
  });
});
