import { Controller } from '@nestjs/common';
import { type WebhookEvent, WebhookHandler, WebhookSource } from 'nestjs-hookline';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { type TestApp, startApp } from '../support/app.js';
import { type TestDatabase, createTestDatabase } from '../support/database.js';
import { SAMPLES } from './samples.js';

type Signed = { headers: Record<string, string>; body: string; url?: string };

/** One app for a spec file, with a route at `/<name>` for each sample and each further source. Handlers take `*` by default. */
export function useSchemesApp(further: Record<string, any> = {}, patterns: Record<string, string> = {}) {
  const sources: Record<string, any> = {
    ...Object.fromEntries(Object.entries(SAMPLES).map(([name, { source }]) => [name, source])),
    ...further,
  };
  const handled: WebhookEvent<any>[] = [];
  let database: TestDatabase;
  let app: TestApp;
  let tenants = 0;

  function controllerFor(name: string) {
    @Controller(name)
    @WebhookSource(name)
    class Receiving {
      @WebhookHandler(patterns[name] ?? '*')
      handle(event: WebhookEvent) {
        handled.push(event);
      }
    }
    return Receiving;
  }

  beforeAll(async () => {
    database = await createTestDatabase();
    const tenant = ({ headers }: any) => headers['x-case'];
    const withTenant = Object.entries(sources).map(([name, source]) => [name, { ...source, tenant }]);
    const controllers = Object.keys(sources).map(controllerFor);
    app = await startApp({ database, webhooks: { sources: Object.fromEntries(withTenant) }, controllers });
  });

  afterAll(async () => {
    await app?.close();
    await database?.drop();
  });

  const sign = (name: string, input: object): Signed =>
    signWebhook(sources[name], { payload: {}, url: `/${name}`, privateKey: SAMPLES[name]?.privateKey, ...input });

  /** Posts the requests in turn, under a tenant of their own. Gives their statuses and the events that ran. */
  async function post(name: string, ...requests: Signed[]) {
    const tenant = `case-${++tenants}`;
    const statuses: number[] = [];
    for (const { url = `/${name}`, headers, body } of requests) {
      const answer = await fetch(app.url + url, { method: 'POST', headers: { ...headers, 'x-case': tenant }, body });
      await answer.arrayBuffer();
      statuses.push(answer.status);
    }
    await drainWebhooks(app.app);
    return { statuses, events: handled.filter((event) => event.tenant === tenant) };
  }

  /** Signs and posts each input, expects a 2xx for all, and gives the events that ran. */
  async function run(name: string, ...inputs: object[]) {
    const { statuses, events } = await post(name, ...inputs.map((input) => sign(name, input)));
    expect(statuses.filter((status) => status >= 300)).toEqual([]);
    return events;
  }

  return { sign, post, run };
}
