// Compiles the example and runs its demo, with stand-ins for whatever the environment does not give.
import { node } from '../../.ci/commands.mjs';
import { EmbeddedPostgres } from '../embedded-postgres/server.mjs';

await node(['node_modules/typescript/bin/tsc', '--project', 'examples/billing']);

const embedded = process.env.DATABASE_URL ? undefined : await EmbeddedPostgres.start();
process.env.DATABASE_URL ||= embedded.url;
// Public values, fit only for a demo. They are fixed so that a later run can read what this one stored.
process.env.STRIPE_WEBHOOK_SECRET ||= 'whsec_demo';
process.env.WEBHOOKS_ENCRYPTION_KEY ||= Buffer.alloc(32, 'demo').toString('base64');

try {
  const { runDemo } = await import('./dist/demo/demo.js');
  await runDemo({ once: process.argv.includes('--once') });
} catch (error) {
  console.error(error);
  process.exitCode = 1;
} finally {
  await embedded?.stop();
}
