import { brotliCompressSync, gzipSync } from 'node:zlib';
import {
  All,
  Body,
  Controller,
  Delete,
  Get,
  Header,
  HttpCode,
  Options,
  Patch,
  Post,
  Put,
  Redirect,
  Render,
  Sse,
  UseFilters,
  UseGuards,
  UseInterceptors,
  Version,
  VersioningType,
} from '@nestjs/common';
import { RawBodyInterceptor, WebhookHandler, WebhookSignatureGuard, WebhookSource } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { createHmac } from 'node:crypto';
import { ADAPTERS } from '../support/app.js';
import { event, HMAC, useApps, type Rig } from './rig.js';

const apps = useApps();
const HUBSPOT = { scheme: 'hubspot', secret: 'hubspot-secret', publicUrl: 'https://app.example' } as const;
const GITHUB = { scheme: 'github', secret: 'github-secret' } as const;
const JSON_TYPE = { 'content-type': 'application/json' };
const VERBS = ['POST', 'PUT', 'PATCH', 'DELETE', 'GET'];

function asHubSpot(method: string, path: string, body = '', secret: string = HUBSPOT.secret) {
  const time = String(Date.now());
  const signature = createHmac('sha256', secret).update(method + HUBSPOT.publicUrl + path + body + time);
  const headers = { 'x-hubspot-signature-v3': signature.digest('base64'), 'x-hubspot-request-timestamp': time };
  return { method, body, headers: { ...headers, ...JSON_TYPE, 'content-length': body.length } };
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  @Controller('hooks')
  @WebhookSource('plain')
  class Hooks {
    @WebhookHandler('note') @HttpCode(200) note() {}
    @WebhookHandler('a') @Put('put') put() {}
    @WebhookHandler('a') @Patch('patch') patch() {}
    @WebhookHandler('a') @Delete('delete') delete() {}
    @WebhookHandler('a') @Get('get') get() {}
    @WebhookHandler('a') @All('all') all() {}
    @WebhookHandler('a') @Put('all') alsoAll() {}
    @WebhookHandler('a') @Version('2') second() {}
    @Post('put') ordinary() {}
  }
  @Controller('own')
  class Guarded {
    @All('card') @WebhookSource('hubspot') @UseGuards(WebhookSignatureGuard) card(@Body() body: unknown) {
      return { body };
    }
    @Post('github') @WebhookSource('github') @UseGuards(WebhookSignatureGuard) github(@Body() body: unknown) {
      return { body };
    }
    @Post('both')
    @WebhookSource('github')
    @UseGuards(WebhookSignatureGuard)
    @UseInterceptors(RawBodyInterceptor)
    both(@Body() body: unknown) {
      return { body };
    }
    @Post('raw') @UseInterceptors(RawBodyInterceptor) raw(@Body() body: unknown) {
      return { body };
    }
  }

  let rig: Rig;
  apps.shared(
    () => ({
      adapter,
      controllers: [Hooks, Guarded],
      webhooks: { sources: { plain: HMAC, hubspot: HUBSPOT, github: GITHUB } },
      configure: (app) => app.enableVersioning({ type: VersioningType.URI }),
    }),
    (started) => (rig = started),
  );

  const plain = (body: string) => Buffer.from(body);
  it.each([
    ['UTF-8', plain],
    ['charset=utf-8', plain],
    ['none', plain],
    ['identity, identity', plain],
    ['identity, gzip', gzipSync],
    ['gzip,UTF-8', gzipSync],
    ['gzip, br', (body: string) => brotliCompressSync(gzipSync(body))],
  ])('accepts Content-Encoding: %s', async (label, pack) => {
    const payload = event('note', { text: 'é' });
    const { headers, body } = signWebhook(HMAC, { payload, headers: { 'content-encoding': label } });
    expect((await rig.send('/hooks', { headers, body: pack(body) })).status).toBe(200);
    expect((await rig.stored(payload.id)).rawBody.toString()).toBe(body);
    expect((await rig.send('/hooks', { headers, body: pack(`${body} `) })).status).toBe(401);
  });

  it('refuses a body that is compressed over and over', async () => {
    const { headers, body } = signWebhook(HMAC, { payload: event('note') });
    const request = { headers: { ...headers, 'content-encoding': 'gzip, gzip, gzip' } };
    expect((await rig.send('/hooks', { ...request, body: gzipSync(gzipSync(gzipSync(body))) })).status).toBe(400);
  });

  it.each([
    ['GET', '', '{}'],
    ['DELETE', '', '{}'],
    ['POST', '', '{}'],
    ['POST', '[1,2]', '{"body":[1,2]}'],
    ['PUT', '"text"', '{"body":"text"}'],
  ])('lets a signed %s with the body %j past the guard', async (method, body, answer) => {
    const path = '/own/card?userId=1';
    expect((await rig.send(path, asHubSpot(method, path, body))).text).toBe(answer);
    expect((await rig.send(path, asHubSpot(method, path, body, 'guessed'))).status).toBe(401);
  });

  it.each(['github', 'both', 'raw'])('takes an empty body with any label at the route %s', async (route) => {
    const signature = `sha256=${createHmac('sha256', GITHUB.secret).digest('hex')}`;
    for (const labels of [
      JSON_TYPE,
      { 'content-encoding': 'gzip' },
      { ...JSON_TYPE, 'transfer-encoding': 'chunked' },
    ]) {
      const headers = { ...labels, 'x-hub-signature-256': signature };
      expect(await rig.send(`/own/${route}`, { headers })).toMatchObject({ status: 201, text: '{}' });
    }
  });

  it.each([
    ['/hooks', ['POST']],
    ['/v2/hooks', ['POST']],
    ['/hooks/put', ['PUT']],
    ['/hooks/patch', ['PATCH']],
    ['/hooks/delete', ['DELETE']],
    ['/hooks/get', ['GET']],
    ['/hooks/all', VERBS],
  ])('receives at %s with %j', async (path, expected) => {
    const stored: string[] = [];
    for (const method of VERBS) {
      const payload = event('note');
      const { headers, body } = signWebhook(HMAC, { payload });
      await rig.send(path, { method, headers: { ...headers, 'content-length': body.length }, body });
      if (await rig.count(payload.id)) stored.push(method);
    }
    expect(stored).toEqual(expected);
  });
});

describe('start-up', () => {
  const webhooks = { sources: { plain: HMAC } };

  it.each([
    [/@HttpCode\(\) has no effect on the handler Hooks\.note.*WebhookResponse/, HttpCode(202)],
    [/@Header\(\) has no effect/, Header('a', 'b')],
    [/@Redirect\(\) has no effect/, Redirect('/')],
    [/@Render\(\) has no effect/, Render('page')],
    [/@Sse\(\) has no effect/, Sse()],
    [/@UseFilters\(\) has no effect/, UseFilters({ catch() {} })],
    [/Hooks\.note asks for OPTIONS/, Options()],
    [/two PUT routes at '\/taken'/, Put('taken')],
  ])('fails with %s', async (message, decorator) => {
    @Controller()
    class Hooks {
      @WebhookHandler('note') @(decorator as MethodDecorator) note() {}
      @Put('taken') ordinary() {}
    }
    await expect(apps.start({ webhooks, controllers: [Hooks] })).rejects.toThrow(message);
  });

  it("fails for a route on a provider's handler", async () => {
    class Notes {
      @WebhookHandler('note') @Post('here') note() {}
    }
    await expect(apps.start({ webhooks, providers: [Notes] })).rejects.toThrow(/Notes\.note names a route.*provider/);
  });
});
