import type {
  INestApplication,
  LoggerService,
  LogLevel,
  ModuleMetadata,
  NestApplicationOptions,
  Type,
} from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import { TypeOrmModule, type TypeOrmModuleOptions } from '@nestjs/typeorm';
import { WebhooksModule } from 'nestjs-hookline';
import { format } from 'node:util';
import type { TestDatabase } from './database.js';

export { waitFor } from './wait-for.js';

export const ADAPTERS = ['express', 'fastify'] as const;
export type Adapter = (typeof ADAPTERS)[number];

export interface AppOptions extends Pick<ModuleMetadata, 'controllers' | 'providers' | 'imports'> {
  database: Pick<TestDatabase, 'options'>;
  adapter?: Adapter;
  /** For `WebhooksModule.forRoot`. Leave it out to bring the module in through `imports`. */
  webhooks?: Parameters<typeof WebhooksModule.forRoot>[0];
  /** Laid over the database's options. */
  typeorm?: Partial<TypeOrmModuleOptions>;
  /** The second argument of `NestFactory.create`. */
  nest?: NestApplicationOptions;
  /** What `main.ts` would do before `listen`. */
  configure?(app: INestApplication): unknown;
}

export interface LogEntry {
  level: LogLevel;
  /** Everything that was passed to the logger, stack and context included. */
  message: string;
}

export interface TestApp {
  app: INestApplication;
  url: string;
  get<T>(token: Type<T> | (abstract new (...args: never[]) => T) | string | symbol): T;
  /** Nest has one logger per process, so this holds what any app logged while this one was open. */
  logs: LogEntry[];
  close(): Promise<void>;
}

const openLogs = new Set<LogEntry[]>();

const record =
  (level: LogLevel) =>
  (...parts: unknown[]) => {
    const message = format('%s', ...parts);
    if (process.env.TEST_LOGS) process.stderr.write(`${level}: ${message}\n`);
    for (const logs of openLogs) logs.push({ level, message });
  };

const logger: LoggerService = {
  verbose: record('verbose'),
  debug: record('debug'),
  log: record('log'),
  warn: record('warn'),
  error: record('error'),
  fatal: record('fatal'),
};

/** Starts an app on a free loopback port. Set TEST_LOGS=1 to see its log. */
export async function startApp(options: AppOptions): Promise<TestApp> {
  const { database, adapter = 'express', webhooks, typeorm, controllers, providers, imports = [] } = options;
  const logs: LogEntry[] = [];
  let app: INestApplication | undefined;
  let closed: Promise<unknown> | undefined;
  const close = async () =>
    void (await (closed ??= Promise.resolve(app?.close()).finally(() => openLogs.delete(logs))));

  openLogs.add(logs);
  try {
    const module = await Test.createTestingModule({
      imports: [
        TypeOrmModule.forRoot({ ...database.options, retryAttempts: 0, ...typeorm } as TypeOrmModuleOptions),
        ...(webhooks ? [WebhooksModule.forRoot(webhooks)] : []),
        ...imports,
      ],
      controllers,
      providers,
    })
      .setLogger(logger)
      .compile();
    app = module.createNestApplication(await createAdapter(adapter), options.nest);
    await options.configure?.(app);
    await app.listen(0, '127.0.0.1');
    return { app, url: await app.getUrl(), get: (token) => module.get(token, { strict: false }), logs, close };
  } catch (error) {
    // Closing a half-started app may fail too; the first error is the one a test wants.
    await close().catch(() => undefined);
    throw error;
  }
}

// Loaded on demand: each platform adds to the start-up of every spec file.
async function createAdapter(adapter: Adapter): Promise<AbstractHttpAdapter> {
  return adapter === 'express'
    ? new (await import('@nestjs/platform-express')).ExpressAdapter()
    : new (await import('@nestjs/platform-fastify')).FastifyAdapter();
}
