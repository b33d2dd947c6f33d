import { request, type ClientRequest } from 'node:http';
import { PassThrough, type Readable } from 'node:stream';
import { Body, Controller, Post, Propfind, UseGuards } from '@nestjs/common';
import { WebhookSignatureGuard, WebhookSource } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { ADAPTERS, waitFor } from '../support/app.js';
import { require } from './common-js.js';
import { event, HMAC, useApps } from './rig.js';

const express = require('express');
const apps = useApps();
const MIB = 2 ** 20;

@Controller()
@WebhookSource('plain')
@UseGuards(WebhookSignatureGuard)
class Guarded {
  @Post() size(@Body('text') text: string) {
    return String(text.length);
  }
  @Propfind() find(@Body('text') text: string) {
    return text;
  }
}
const usual = { controllers: [Guarded], webhooks: { sources: { plain: HMAC } } };
const large = event('note', { text: 'x'.repeat(4 * MIB) });

it.each(ADAPTERS)('guards a route with a rare verb on %s', async (adapter) => {
  const rig = await apps.start({ ...usual, adapter });
  const signed = { ...signWebhook(HMAC, { payload: { text: 'seen' } }), method: 'PROPFIND' };
  expect((await rig.send('/', signed)).text).toBe('seen');
  expect((await rig.send('/', { ...signed, body: '{}' })).status).toBe(401);
});

it("receives a large body that one of the app's Fastify hooks pipes through a stream", async () => {
  const hook = async (_request: unknown, _reply: unknown, body: Readable) => body.pipe(new PassThrough());
  const rig = await apps.start({
    ...usual,
    adapter: 'fastify',
    configure: (app) => void app.getHttpAdapter().getInstance().addHook('preParsing', hook),
  });
  expect((await rig.post('/', large)).text).toBe(String(4 * MIB));
});

it("receives a large body at a rewritten URL while strangers stall in the app's parser", async () => {
  let received = 0;
  const count = (incoming: Readable, _response: unknown, next: () => void) => {
    incoming.on('data', (chunk) => (received += chunk.length));
    next();
  };
  const rewrite = (incoming: { url: string }, _response: unknown, next: () => void) => {
    incoming.url = '/';
    next();
  };
  const rig = await apps.start({
    ...usual,
    configure: (app) => app.use(count, express.json({ limit: '5mb' }), rewrite),
  });
  const headers = { 'content-type': 'application/json', 'content-length': 5 * MIB };
  const stalled: ClientRequest[] = [];
  try {
    for (let index = 0; index < 16; index++) {
      stalled.push(request(`${rig.host.url}/nowhere`, { method: 'POST', headers, agent: false }).on('error', () => {}));
      stalled[index].write(Buffer.alloc(4 * MIB));
    }
    await waitFor(() => expect(received).toBe(64 * MIB));
    expect((await rig.post('/old', large)).text).toBe(String(4 * MIB));
  } finally {
    stalled.forEach((each) => each.destroy());
  }
}, 60_000);
