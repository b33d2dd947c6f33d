import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { gzipSync } from 'node:zlib';
import {
  Body,
  Controller,
  Get,
  Module,
  Post,
  RequestMethod,
  UseGuards,
  VersioningType,
  type INestApplication,
  type MiddlewareConsumer,
} from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import { TypeOrmModule } from '@nestjs/typeorm';
import { WebhookSignatureGuard, WebhooksModule, WebhookSource } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { require } from './common-js.js';
import { event, HMAC, Rig, routeFor, useApps } from './rig.js';

const express = require('express');
const apps = useApps();

const OTHER = { ...HMAC, secret: 'another-secret' };
const TWILIO = { scheme: 'twilio', secret: 'twilio-token', publicUrl: 'https://api.example.com' } as const;
const JSON_TYPE = { 'content-type': 'application/json' };
/** Over the limit of Express's parsers, and of a small body. */
const LARGE = 'x'.repeat(300_000);

@Controller()
class Ordinary {
  @Post('echo') echo(@Body() body: unknown) {
    return body;
  }
  @Post('guarded') @WebhookSource('plain') @UseGuards(WebhookSignatureGuard) guarded(@Body('id') id: string) {
    return id;
  }
  @Get('guarded') @WebhookSource('plain') @UseGuards(WebhookSignatureGuard) read() {}
}
const usual = {
  controllers: [routeFor('plain'), routeFor('other'), routeFor('twilio'), Ordinary],
  webhooks: { sources: { plain: HMAC, other: OTHER, twilio: TWILIO } },
};

const withoutOld = (url: string) => url.replace('/old/', '/');
function rewrite(request: { url: string }, _response: unknown, next: () => void) {
  request.url = withoutOld(request.url);
  next();
}
function withMiddleware(...middleware: any[]) {
  @Module({})
  class MiddlewareModule {
    configure(consumer: MiddlewareConsumer) {
      consumer.apply(...middleware).forRoutes({ path: '*rest', method: RequestMethod.POST });
    }
  }
  return [MiddlewareModule];
}

async function expectReceived(
  rig: Rig,
  path: string,
  text: string,
  source: typeof OTHER | typeof HMAC = HMAC,
  more = {},
) {
  const payload = event('note', { text });
  const { headers, body } = signWebhook(source, { payload: JSON.stringify(payload, null, 3) });
  expect((await rig.send(path, { headers: { ...headers, ...JSON_TYPE, ...more }, body })).status).toBe(200);
  expect((await rig.stored(payload.id, 'ignored')).rawBody.toString()).toBe(body);
}

async function expectServed(rig: Rig, prefix: string, text: string) {
  await expectReceived(rig, `${prefix}/plain`, text);
  expect((await rig.post(`${prefix}/plain`, event('note'), OTHER)).status).toBe(401);
  expect((await rig.post(`${prefix}/guarded`, { id: 'seen', text })).text).toBe('seen');

  const { headers, body } = signWebhook(HMAC, { payload: event('note', { text }) });
  const packed = { headers: { ...headers, 'content-encoding': 'gzip' }, body: [gzipSync(body)] };
  expect((await rig.send(`${prefix}/plain`, packed)).status).toBe(200);
  // Twilio signs the URL that it called, not the one that the request was given later.
  const url = `${prefix}/twilio?a=1`;
  expect((await rig.send(url, signWebhook(TWILIO, { payload: { MessageSid: 'a' }, url }))).status).toBe(200);
}

const echo = (rig: Rig, path: string, body: string, headers = {}) =>
  rig.send(path, { headers: { ...JSON_TYPE, connection: 'keep-alive', ...headers }, body });

describe('on Express', () => {
  it('receives when an agent wraps every route function', async () => {
    const configure = (app: INestApplication) => {
      const { router } = app.getHttpAdapter().getInstance();
      const createRoute = router.route.bind(router);
      router.route = (path: string) => {
        const route = createRoute(path);
        for (const verb of ['get', 'post', 'all']) {
          const add = route[verb].bind(route);
          route[verb] = (handler: any) => add((...parameters: unknown[]) => handler(...parameters));
        }
        return route;
      };
    };
    const rig = await apps.start({ ...usual, configure });
    await expectServed(rig, '', LARGE);
    expect((await echo(rig, '/echo', '{"a": 1}')).text).toBe('{"a":1}');
    const head = { ...signWebhook(HMAC, { payload: '' }), method: 'HEAD' };
    expect((await rig.send('/guarded', head)).status).toBe(200);
  });

  const later = (request: any, response: unknown, next: () => void) => setTimeout(rewrite, 5, request, response, next);
  const listening = (request: any, response: unknown, next: () => void) =>
    request.on('data', () => undefined).once('data', () => rewrite(request, response, next));
  const noParsers = { nest: { bodyParser: false } };
  const using =
    (...middleware: unknown[]) =>
    (app: INestApplication) =>
      app.use(...middleware);

  it.each([
    ["before Nest's parsers", LARGE, { configure: using(later) }],
    [
      'before a parser that is mounted at a path',
      LARGE,
      { configure: (app: any) => app.use(rewrite).use('/plain', express.json()) },
    ],
    ["after Nest's parsers", 'é', { imports: withMiddleware(rewrite) }],
    ['after them, with rawBody', 'é', { imports: withMiddleware(later), nest: { rawBody: true } }],
    ["after the app's own parser", LARGE, { configure: using(express.json({ limit: '1mb' }), rewrite) }],
    [
      'before a parser in a module',
      LARGE,
      { ...noParsers, imports: withMiddleware(rewrite).concat(withMiddleware(express.json())) },
    ],
    ['with no parser at all', LARGE, { ...noParsers, imports: withMiddleware(later) }],
    ['by middleware that has read a part', LARGE, { ...noParsers, configure: using(listening) }],
  ])('receives at a URL that is rewritten %s', async (_, text, options) => {
    await expectServed(await apps.start({ ...usual, ...options }), '/old', text);
  });

  it("leaves a rewritten ordinary request to the app's parsers", async () => {
    const rig = await apps.start({ ...usual, configure: using(rewrite) });
    expect((await echo(rig, '/old/echo', '{"a": 1}')).text).toBe('{"a":1}');
    expect((await echo(rig, '/old/echo', JSON.stringify([LARGE]))).status).toBe(413);
  });

  it('checks the source of the route that a rewritten request reaches', async () => {
    const configure = using((request: any, _response: unknown, next: () => void) => {
      request.url = '/other';
      next();
    });
    const rig = await apps.start({ ...usual, configure });
    await expectReceived(rig, '/plain', LARGE, OTHER);
    expect((await rig.post('/plain', event('note'), HMAC)).status).toBe(401);
  });

  it.each([
    ['no parser', LARGE, [rewrite]],
    ['a parser', 'é', [express.json(), express.urlencoded(), later]],
  ])('receives inside an outer app with %s', async (_, text, middleware) => {
    const { host } = await apps.start(usual);
    const outer = express().use(middleware).use('/nest', host.app.getHttpAdapter().getInstance());
    const server = createServer(outer).listen(0, '127.0.0.1');
    await once(server, 'listening');
    try {
      const rig = new Rig({ ...host, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` });
      await expectServed(rig, '/nest', text);
      await expectServed(rig, '/old/nest', text);
      expect((await echo(rig, '/nest/echo', '{"a": 1}')).text).toBe('{"a":1}');
    } finally {
      server.close();
    }
  });

  it.each([
    ['host', (name: string) => ({ host: `${name}.:domain.test` }), (name: string) => ({ host: `${name}.a.test` })],
    ['version', (name: string) => ({ version: name }), (name: string) => ({ 'x-version': name })],
  ])('tells routes at one path apart by %s', async (_, optionsFor, headersFor) => {
    const webhooks = ['plain', 'other'].map((source) => {
      @Controller({ path: 'shared', ...optionsFor(source) })
      @WebhookSource(source)
      class Hooks {}
      return Hooks;
    });
    const [first, last] = ['first', 'last'].map((name) => {
      @Controller({ path: 'shared', ...optionsFor(name) })
      class Echo {
        @Post() echo(@Body() body: unknown) {
          return body;
        }
      }
      return Echo;
    });
    const rig = await apps.start({
      webhooks: usual.webhooks,
      controllers: [first, ...webhooks, last],
      configure: (app) => app.enableVersioning({ type: VersioningType.HEADER, header: 'x-version' }),
    });

    await expectReceived(rig, '/shared', LARGE, HMAC, headersFor('plain'));
    await expectReceived(rig, '/shared', LARGE, OTHER, headersFor('other'));
    const crossed = signWebhook(HMAC, { payload: event('note'), headers: headersFor('other') });
    expect((await rig.send('/shared', crossed)).status).toBe(401);
    for (const name of ['first', 'last'])
      expect((await echo(rig, '/shared', '{"a": 1}', headersFor(name))).text).toBe('{"a":1}');
    expect((await echo(rig, '/shared', '{}', headersFor('none'))).status).toBe(404);
  });
});

describe('on Fastify', () => {
  it('receives at a URL that rewriteUrl has changed, also past middleware', async () => {
    const module = await Test.createTestingModule({
      imports: [
        TypeOrmModule.forRoot(apps.database().options),
        WebhooksModule.forRoot(usual.webhooks),
        ...withMiddleware(rewrite),
      ],
      controllers: usual.controllers,
    }).compile();
    const app = module.createNestApplication(new FastifyAdapter({ rewriteUrl: ({ url }) => withoutOld(url!) }));
    try {
      await app.listen(0, '127.0.0.1');
      const get = (token: any) => module.get(token, { strict: false });
      const rig = new Rig({ app, url: await app.getUrl(), get, logs: [], close: () => app.close() });
      await expectServed(rig, '/old', LARGE);
      expect((await echo(rig, '/old/echo', '{"a": 1}')).text).toBe('{"a":1}');
    } finally {
      await app.close();
    }
  });

  it('receives a body that middleware has read', async () => {
    const imports = withMiddleware(express.json({ limit: '1mb' }));
    await expectServed(await apps.start({ ...usual, adapter: 'fastify', imports }), '', LARGE);
  });
});
