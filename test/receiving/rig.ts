import { randomUUID } from 'node:crypto';
import { request, type OutgoingHttpHeaders } from 'node:http';
import { createRequire } from 'node:module';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller } from '@nestjs/common';
import {
  ProcessedEventsRepository,
  WebhookMonitor,
  WebhookSource,
  type ProcessedEventStatus,
  type WebhookMonitorEvents,
} from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { startApp, waitFor, type AppOptions, type TestApp } from '../support/app.js';
import { createTestDatabase, type TestDatabase } from '../support/database.js';

export const HMAC = { scheme: 'hmac', secret: 'a-shared-secret' } as const;

export interface Request {
  method?: string;
  headers?: OutgoingHttpHeaders;
  /** A list is sent in chunks, with no length. */
  body?: string | Uint8Array | Uint8Array[];
}

export const event = (type: string, fields: object = {}) => ({ id: randomUUID(), type, ...fields });

/** An app, seen by a provider and by an operator. */
export class Rig {
  readonly events: ProcessedEventsRepository;

  constructor(readonly host: TestApp) {
    this.events = host.get(ProcessedEventsRepository);
  }

  /** Unlike `fetch`, it adds no headers and can repeat one. */
  send(path: string, { method = 'POST', headers, body }: Request) {
    return new Promise<{ status: number; text: string; type?: string }>((resolve, reject) => {
      const sent = request(this.host.url + path, { method, headers, agent: false }, async (response) => {
        const text = Buffer.concat(await response.toArray()).toString();
        resolve({ status: response.statusCode!, text, type: response.headers['content-type'] });
      }).on('error', reject);
      if (!Array.isArray(body)) return void sent.end(body);
      void (async () => {
        for (const chunk of body) await sleep(5, sent.write(chunk));
        sent.end();
      })();
    });
  }

  post(path: string, payload: unknown, source: Parameters<typeof signWebhook>[0] = HMAC) {
    return this.send(path, signWebhook(source, { payload }));
  }

  /** Posts an event that must be accepted, and gives its record once it has the status. */
  async deliver(path: string, payload: { id: string }, status: ProcessedEventStatus = 'processed') {
    expect((await this.post(path, payload)).status).toBe(200);
    return this.stored(payload.id, status);
  }

  stored(eventId: string, status: ProcessedEventStatus = 'processed') {
    return waitFor(async () => {
      const { items } = await this.events.list({ eventId });
      expect(items).toMatchObject([{ status }]);
      return (await this.events.get(items[0].id))!;
    });
  }

  async count(eventId: string) {
    return (await this.events.list({ eventId })).items.length;
  }

  /** A list that fills with the monitor's notices from now on. */
  notices<Name extends keyof WebhookMonitorEvents>(name: Name) {
    const heard: WebhookMonitorEvents[Name][] = [];
    this.host.get(WebhookMonitor).on(name, (notice) => heard.push(notice));
    return heard;
  }
}

type Options = Omit<AppOptions, 'database'>;

/** Each app would have an in-memory database of its own, so on SQLite they are all handed one connection. */
function sharedByApps(database: TestDatabase) {
  if (database.kind !== 'sqlite') return database;
  const Sqlite = createRequire(import.meta.url)('better-sqlite3');
  const connection = Object.assign(new Sqlite(database.options.database), { close() {} });
  Object.assign(database.options, {
    driver: function () {
      return connection;
    },
  });
  return database;
}

/** One database for a spec file. An app closes with the test, or with the block when it is `shared`. */
export function useApps() {
  let database: TestDatabase;
  const open: TestApp[] = [];
  beforeAll(async () => void (database = sharedByApps(await createTestDatabase())), 60_000);
  afterEach(() => Promise.all(open.splice(0).map((app) => app.close())));
  afterAll(() => database.drop());

  return {
    database: () => database,
    async start(options: Options) {
      open.push(await startApp({ database, ...options }));
      return new Rig(open.at(-1)!);
    },
    shared(options: () => Options, started: (rig: Rig) => unknown) {
      let app: TestApp | undefined;
      beforeAll(async () => void (await started(new Rig((app = await startApp({ database, ...options() }))))), 60_000);
      afterAll(() => app?.close());
    },
  };
}

/** A controller with no handlers. */
export function routeFor(source: string, path = source) {
  @Controller(path)
  @WebhookSource(source)
  class Route {}
  return Route;
}

export function gate() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}
