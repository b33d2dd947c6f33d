import type { TypeOrmModuleOptions } from '@nestjs/typeorm';
import { createPostgresBackend, setDefaultBackendFactory } from 'bullmq';

export function databaseConnection(): TypeOrmModuleOptions {
  const url = process.env.DATABASE_URL ?? '';
  const type = /^(postgres|mysql|mariadb)(?:ql)?:\/\//.exec(url)?.[1];
  if (!type) throw new Error('DATABASE_URL must start with postgres://, mysql:// or mariadb://.');
  return { type: type as 'postgres' | 'mysql' | 'mariadb', url };
}

/** Redis when there is one. BullMQ 6 can also keep its queues in PostgreSQL. */
export function queueConnection(): object {
  const { REDIS_URL, DATABASE_URL } = process.env;
  if (REDIS_URL) return { url: REDIS_URL };
  if (databaseConnection().type !== 'postgres')
    throw new Error('Set REDIS_URL: without it the queue needs PostgreSQL.');
  setDefaultBackendFactory(createPostgresBackend);
  return { connectionString: DATABASE_URL, migrate: true };
}
