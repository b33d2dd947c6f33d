import { createRequire } from 'node:module';
import { jest } from '@jest/globals';

const REQUIRED_FROM_NEST = [
  '@nestjs/common',
  '@nestjs/core',
  '@nestjs/core/errors/exceptions/unknown-dependencies.exception',
  '@nestjs/core/injector/injector',
];

// Jest cannot require Nest's ES modules before Node 24, so CommonJS packages are handed imported ones.
for (const name of REQUIRED_FROM_NEST) {
  const imported = await import(name);
  jest.doMock(name, () => imported);
}

export const require = createRequire(import.meta.url);
