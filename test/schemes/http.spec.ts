import { jest } from '@jest/globals';
import { Controller } from '@nestjs/common';
import fc from 'fast-check';
import { type WebhookEvent, WebhookHandler, WebhookSource } from 'nestjs-hookline';
import { request as httpRequest } from 'node:http';
import { text } from 'node:stream/consumers';
import type { SignedRequest } from '../../src/schemes/index.js';
import { ADAPTERS, type TestApp, startApp, waitFor } from '../support/app.js';
import { type TestDatabase, createTestDatabase } from '../support/database.js';
import {
  NOW,
  PUBLIC_URL,
  SAMPLES,
  signsAnyBytes,
  oddBody,
  oddContentType,
  oddHeader,
  signed,
  withHeaders,
} from './samples.js';
import { VECTORS, expectEvents } from './vectors.js';

interface Route {
  name: string;
  path: string;
  source: any;
}

/** One route for each distinct set-up among the vectors. */
const vectorRoutes = new Map<string, Route>();
for (const { source, provider } of VECTORS) {
  const key = JSON.stringify(source);
  if (vectorRoutes.has(key)) continue;
  const name = `vector-${vectorRoutes.size}`;
  // A signed path is fixed, so Twilio's second set-up sits behind a proxy prefix.
  const proxied = source.publicUrl?.endsWith(':443');
  const path = proxied ? `/${provider}` : source.publicUrl ? `/webhooks/${provider}` : `/${name}`;
  vectorRoutes.set(key, {
    name,
    path,
    source: proxied ? { ...source, publicUrl: `${source.publicUrl}/webhooks` } : source,
  });
}

const sampleRoutes = Object.entries(SAMPLES).map(([name, { source }]) => ({ name, path: `/samples/${name}`, source }));
const routes = [...vectorRoutes.values(), ...sampleRoutes];

describe.each(ADAPTERS)('on %s', (adapter) => {
  let database: TestDatabase;
  let app: TestApp;
  const handled: WebhookEvent[] = [];
  const handledFor = (tenant: string) => handled.filter((event) => event.tenant === tenant);
  const accepted = new Map<string, { id: string; type: string }[]>();
  let clockOffset = 0;
  const realNow = Date.now;
  const setClock = (ms: number) => (clockOffset = ms - realNow());

  function controllerFor({ name, path }: Route) {
    @Controller(path)
    @WebhookSource(name)
    class Receiving {
      @WebhookHandler('*')
      handle(event: WebhookEvent) {
        handled.push(event);
      }
    }
    return Receiving;
  }

  /** Each case is a tenant, so that cases with one event id are not duplicates of each other. */
  function send(path: string, { method, headers, body }: SignedRequest, tenant: string) {
    const present = Object.entries({ ...headers, 'x-case': tenant }).filter(([, value]) => value !== undefined);
    return new Promise<{ status: number; type?: string; body: string }>((resolve, reject) => {
      httpRequest(app.url + path, { method, headers: Object.fromEntries(present) }, (response) =>
        text(response).then(
          (body) => resolve({ status: response.statusCode!, type: response.headers['content-type'], body }),
          reject,
        ),
      )
        .on('error', reject)
        .end(body);
    });
  }

  beforeAll(async () => {
    jest.spyOn(Date, 'now').mockImplementation(() => realNow() + clockOffset);
    database = await createTestDatabase();
    const common = {
      tenant: ({ headers }: any) => headers['x-case'],
      accept: ({ tenant, id, type }: any) =>
        Boolean(accepted.set(tenant, [...(accepted.get(tenant) ?? []), { id, type }])),
    };
    const sources = Object.fromEntries(routes.map(({ name, source }) => [name, { ...source, ...common }]));
    app = await startApp({ database, adapter, webhooks: { sources }, controllers: routes.map(controllerFor) });
  });

  afterAll(async () => {
    await app?.close();
    await database?.drop();
    jest.restoreAllMocks();
  });

  it.each(VECTORS.map((vector, index) => ({ ...vector, tenant: `case-${index}` })))('$title', async (vector) => {
    setClock(vector.now * 1000);
    const { tenant, expect: expected } = vector;
    const path = vectorRoutes.get(JSON.stringify(vector.source))!.path + (/\?.*/.exec(vector.request.url)?.[0] ?? '');
    const answer = await send(path, vector.request, tenant);
    const exact = expected.handshake ?? expected.response;
    if (exact) {
      const isJson = typeof exact.body === 'object';
      expect({ status: answer.status, body: isJson ? JSON.parse(answer.body) : answer.body }).toEqual(exact);
      if (exact.body) expect(answer.type).toMatch(isJson ? 'application/json' : 'text/plain');
    } else {
      expect(expected.accepted ? [200, ...(vector.provider === 'discord' ? [202, 204] : [])] : [401]).toContain(
        answer.status,
      );
    }
    const order = accepted.get(tenant) ?? [];
    expect(order).toHaveLength(expected.events?.length ?? 0);
    if (order.length === 0) return;
    await waitFor(() => handledFor(tenant).length === order.length, { interval: 2 });
    // A handler gets what is stored, which lacks Feishu's verification token.
    const decrypted = structuredClone(expected.decrypted);
    delete decrypted?.header?.token;
    expectEvents(
      { ...vector, expect: { ...expected, decrypted } },
      order.map(({ id }) => handledFor(tenant).find((event) => event.id === id)!),
    );
  });

  it.each(sampleRoutes)('$name takes a signed request, and meets any other without a 5xx', async ({ name, path }) => {
    setClock(NOW);
    const good = signed(name, { id: 'evt_1', type: SAMPLES[name]!.type, url: path });
    expect((await send(path, good, name)).status).toBeLessThan(300);
    await waitFor(() => handledFor(name).length === 1, { interval: 2 });

    const header = fc.constantFrom(...Object.keys(good.headers), 'content-encoding');
    await fc.assert(
      fc.asyncProperty(oddBody, oddContentType, header, oddHeader, async (body, contentType, changed, value) => {
        const headers = { 'content-type': contentType };
        const requests = [withHeaders(good, { [changed]: value }), withHeaders({ ...good, body }, headers)];
        if (signsAnyBytes(name, contentType)) requests.push(signed(name, { payload: body, headers, url: path }));
        const answers = await Promise.all(
          requests.map((odd) => send(odd.url.slice(PUBLIC_URL.length).replace('/hook', path), odd, 'odd')),
        );
        for (const { status } of answers) expect(status).toBeLessThan(500);
      }),
      { seed: 20270102, numRuns: 10 },
    );
  });

  it('names eventId to a signed sender whose event has no id, and tells a stranger nothing', async () => {
    const request = signed('hmac');
    expect(await send('/samples/hmac', request, 'x')).toMatchObject({
      status: 400,
      body: expect.stringContaining('eventId'),
    });
    expect(await send('/samples/hmac', { ...request, body: Buffer.from('[]') }, 'x')).toMatchObject({
      status: 401,
      body: 'Unauthorized',
    });
  });
});
