import { readFileSync, readdirSync } from 'node:fs';

const folder = new URL('../fixtures/vectors/', import.meta.url);

export const VECTORS = readdirSync(folder)
  .filter((file) => file.endsWith('.json'))
  .flatMap((file) => JSON.parse(readFileSync(new URL(file, folder), 'utf8')))
  .map((vector) => {
    const { secrets, toleranceSeconds, ...config } = vector.config;
    const { bodyBase64, ...request } = vector.request;
    return {
      ...vector,
      title: `${vector.provider}: ${vector.name}`,
      request: { ...request, body: Buffer.from(bodyBase64, 'base64') },
      source: {
        scheme: vector.provider,
        ...config,
        ...(secrets && { secret: secrets }),
        ...(toleranceSeconds && { tolerance: `${toleranceSeconds}s` }),
        ...(['twilio', 'hubspot'].includes(vector.provider) && { publicUrl: /^https:\/\/[^/]+/.exec(request.url)![0] }),
      },
    };
  });

/** Checks a vector's events against those that were read or handled. */
export function expectEvents(vector: any, events: readonly { id?: string; type?: string; payload: any }[]) {
  expect(events.map(({ id, type }) => ({ id, type }))).toEqual(vector.expect.events);
  if (!vector.expect.decrypted) return;
  const { payload } = events[0]!;
  expect(vector.provider === 'wechat-pay' ? payload.resource : payload).toEqual(vector.expect.decrypted);
}
