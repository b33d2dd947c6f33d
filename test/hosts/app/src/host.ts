import 'reflect-metadata';
import { type INestApplication, Module, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { TypeOrmModule } from '@nestjs/typeorm';
import { setTimeout as sleep } from 'node:timers/promises';
import { Column, Entity, PrimaryGeneratedColumn } from 'typeorm';

/** The `it` of node:test, Jest or Vitest, so that one job runs under each. */
export type It = (name: string, test: () => Promise<void>) => unknown;

export const ADAPTERS = { Express: ExpressAdapter, Fastify: FastifyAdapter };
export type Adapter = keyof typeof ADAPTERS;

/** No unique key, so a handler that ran twice shows as two rows. */
@Entity()
export class Payment {
  @PrimaryGeneratedColumn()
  id!: number;

  @Column('text')
  invoiceId!: string;
}

export const database = () =>
  TypeOrmModule.forRoot({ type: 'postgres', url: process.env.DATABASE_URL, entities: [Payment], synchronize: true });

export async function withApp(
  adapter: Adapter,
  metadata: ModuleMetadata,
  use: (app: INestApplication, url: string) => Promise<void>,
  configure?: (app: INestApplication) => unknown,
): Promise<void> {
  @Module(metadata)
  class AppModule {}

  const app = await NestFactory.create(AppModule, new ADAPTERS[adapter](), { logger: ['fatal'], abortOnError: false });
  try {
    configure?.(app);
    await app.listen(0, '127.0.0.1');
    await use(app, await app.getUrl());
  } finally {
    await app.close();
  }
}

export async function until(isDone: () => boolean | Promise<boolean>): Promise<void> {
  const deadline = Date.now() + 30_000;
  while (!(await isDone())) {
    if (Date.now() > deadline) throw new Error(`Timed out waiting for ${isDone}`);
    await sleep(20);
  }
}

/** The timer holds nothing open itself, so it fires only if app.close() left something running. */
export function failUnlessProcessExits(): void {
  setTimeout(() => {
    console.error('Still running after app.close():', process.getActiveResourcesInfo());
    process.exit(1);
  }, 8_000).unref();
}
