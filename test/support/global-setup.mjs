import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
// The admin module imports the bundled dashboard.
import '../../.ci/build-ui.mjs';

export default async function startEmbeddedPool() {
  const pool = new Worker(new URL('embedded-pool.mjs', import.meta.url));
  const [variables] = await once(pool, 'message');
  Object.assign(process.env, variables);
  pool.unref();
}
