import { availableParallelism } from 'node:os';

export default {
  rootDir: '..',
  roots: ['<rootDir>/test'],
  testMatch: ['**/*.spec.ts'],
  // The host apps are packages of their own, which `npm run test:hosts` installs and runs.
  modulePathIgnorePatterns: ['<rootDir>/test/hosts/'],
  testEnvironment: 'node',
  testTimeout: 30_000,
  // Jest would leave a core free, but these tests spend much of their time waiting.
  maxWorkers: Math.min(availableParallelism(), 4),
  globalSetup: '<rootDir>/test/support/global-setup.mjs',
  extensionsToTreatAsEsm: ['.ts'],
  transform: { '\\.ts$': ['ts-jest', { useESM: true, tsconfig: '<rootDir>/test/tsconfig.json' }] },
  resolver: '<rootDir>/test/support/resolver.cjs',
  moduleNameMapper: {
    '^nestjs-hookline$': '<rootDir>/src/index.ts',
    '^nestjs-hookline/(.*)$': '<rootDir>/src/$1/index.ts',
    // Fastify's middie requires an ESM-only version, which Jest cannot load that way.
    '^path-to-regexp$': '<rootDir>/node_modules/path-to-regexp',
  },
};
