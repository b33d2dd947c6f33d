import { Controller } from '@nestjs/common';
import {
  PermanentWebhookError,
  ProcessedEventsRepository,
  WebhookDeliveries,
  WebhookDispatcher,
  WebhookEndpoints,
  WebhookHandler,
  WebhookMonitor,
} from 'nestjs-hookline';
import { WebhooksAdminModule } from 'nestjs-hookline/admin';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { startApp, type AppOptions } from '../support/app.js';
import type { TestDatabase } from '../support/database.js';

export const OPERATOR = { actor: 'olive', operator: true };
export const tenant = (name: string) => ({ actor: `someone@${name}`, tenant: name });

/** A test says what `authorize` answers by sending that answer in a cookie. */
export const cookieFor = (answer: unknown) => `answer=${encodeURIComponent(JSON.stringify(answer))}`;
export const authorize = ({ headers }) => JSON.parse(decodeURIComponent(headers.cookie?.slice(7) ?? 'false'));

const SOURCE = { scheme: 'hmac', secret: 'secret', tenant: (event) => event.payload.tenant } as const;

export const outboundFor = (database: TestDatabase) => ({
  encryptionKey: Buffer.alloc(32, 1).toString('base64'),
  connection: database.queueConnection,
  allowHttp: true,
  allowNetworks: ['127.0.0.0/8'],
  retrySchedule: [],
  profiles: { legacy: { headers: () => ({}) } },
});

export function clientOf(base: string) {
  return async (answer: unknown, line: string, body?: unknown, headers = {}) => {
    const [method, path] = line.split(' ');
    const response = await fetch(`${base}/api${path}`, {
      method,
      headers: {
        cookie: cookieFor(answer),
        ...(body !== undefined && { 'content-type': 'application/json' }),
        ...headers,
      },
      body: typeof body === 'string' ? body : JSON.stringify(body),
    });
    const text = await response.text();
    const isJson = response.headers.get('content-type')?.startsWith('application/json');
    return { status: response.status, headers: response.headers, text, body: isJson ? JSON.parse(text) : undefined };
  };
}

export type Rig = Awaited<ReturnType<typeof startRig>>;

/** An app that receives, sends and has the dashboard at `admin`. */
export async function startRig(database: TestDatabase, { prefix = '', admin = {}, ...options }: RigOptions = {}) {
  const handler = { broken: true };

  @Controller('hooks')
  class Hooks {
    @WebhookHandler('*')
    handle({ payload }) {
      if (payload.fail && handler.broken) throw new PermanentWebhookError(payload.fail);
    }
  }

  const app = await startApp({
    database,
    controllers: [Hooks],
    webhooks: { sources: { shop: SOURCE }, outbound: outboundFor(database), routeDecorators: admin.routeDecorators },
    imports: [WebhooksAdminModule.forRoot({ path: 'admin', authorize, ...admin })],
    ...options,
  });
  const actions: any[] = [];
  app.get(WebhookMonitor).on('admin.action', (action) => actions.push(action));
  const base = `${app.url}${prefix}/admin`;
  return {
    ...app,
    base,
    handler,
    actions,
    call: clientOf(base),
    events: app.get(ProcessedEventsRepository),
    endpoints: app.get(WebhookEndpoints),
    deliveries: app.get(WebhookDeliveries),
    dispatcher: app.get(WebhookDispatcher),
    drain: () => drainWebhooks(app.app),
    async receive(payload: object, query = '') {
      const response = await fetch(`${app.url}${prefix}/hooks${query}`, {
        method: 'POST',
        ...signWebhook(SOURCE, { payload }),
      });
      expect(response.status).toBe(200);
    },
  };
}

interface RigOptions extends Partial<AppOptions> {
  prefix?: string;
  admin?: Partial<Parameters<typeof WebhooksAdminModule.forRoot>[0]>;
}
