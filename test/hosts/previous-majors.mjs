// Runs the Jest suite on Nest 11, TypeORM 0.3 and BullMQ 5, which needs REDIS_URL. Arguments go to Jest.
import { npm } from '../../.ci/commands.mjs';
import { copyCheckout, install } from './workspace.mjs';

const NEST = [
  'bullmq',
  'common',
  'core',
  'platform-express',
  'platform-fastify',
  'swagger',
  'terminus',
  'testing',
  'typeorm',
];
const VERSIONS = [...NEST.map((name) => `@nestjs/${name}@11`), 'typeorm@0.3', 'bullmq@5', 'ioredis@5'];

const cwd = copyCheckout('previous-majors');
// Without --legacy-peer-deps, the locked newer majors keep each other in place.
await install(cwd, ['--save-dev', '--ignore-scripts', '--legacy-peer-deps', ...VERSIONS]);
await npm(['ls', '--depth=0', '@nestjs/core', 'typeorm', 'bullmq', '--legacy-peer-deps'], { cwd });
await npm(['test', '--silent', '--', ...process.argv.slice(2)], { cwd });
