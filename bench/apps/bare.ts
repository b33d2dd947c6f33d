import { randomBytes } from 'node:crypto';
import type { Contender } from './process.js';
import { emitAll, signedHeaders, type EmitPlan } from './shared.js';

/** The limits: an app with only its empty route, and signed POSTs with nothing stored. */
export function contender(): Contender {
  const key = randomBytes(32);
  let sinkUrl: string;
  return {
    commands: () => ({
      addEndpoints: ({ url }: { url: string }) => void (sinkUrl = url),
      async emit(plan: EmitPlan) {
        const { request } = await import('undici');
        return emitAll(plan, async (endpoint, data, index) => {
          const body = JSON.stringify({ type: 'invoice.paid', data });
          await (
            await request(`${sinkUrl}/${endpoint}`, {
              method: 'POST',
              body,
              headers: signedHeaders(key, String(index), body),
            })
          ).body.dump();
        });
      },
    }),
  };
}
