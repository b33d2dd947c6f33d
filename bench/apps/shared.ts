import { createHmac } from 'node:crypto';
import { EntitySchema } from 'typeorm';
import { CALLERS, clockMs, EVENT_BYTES, inParallel, invoice } from '../harness/workload.js';

/** What a handler writes in the transactional rows. */
export const Payment = new EntitySchema<{ id: number; eventId: string; total: number }>({
  name: 'payment',
  columns: { id: { type: Number, primary: true, generated: true }, eventId: { type: String }, total: { type: Number } },
});

export interface EmitPlan {
  count: number;
  /** Events go to the endpoints `first` to `first + endpoints - 1` in turn. */
  endpoints: number;
  first?: number;
  callers?: number;
  bytes?: number;
  inTransaction?: boolean;
  /** The number of ordering keys. */
  keys?: number;
  /** Events for each `emitMany`. */
  batch?: number;
}

/** Runs a plan through `emit`, and gives the time it began. */
export async function emitAll(
  plan: EmitPlan,
  emit: (endpoint: number, data: object, index: number) => Promise<unknown>,
) {
  const { count, endpoints, first = 0, callers = CALLERS, bytes = EVENT_BYTES, batch = 1 } = plan;
  const data = invoice(bytes);
  const began = clockMs();
  await inParallel(count / batch, callers, (index) =>
    emit(first + (index % endpoints), { sentAt: clockMs(), ...data }, index),
  );
  return began;
}

export function signedHeaders(key: Buffer, id: string, body: string) {
  const timestamp = String(Math.floor(Date.now() / 1000));
  const signature = createHmac('sha256', key).update(`${id}.${timestamp}.${body}`).digest('base64');
  return {
    'content-type': 'application/json',
    'webhook-id': id,
    'webhook-timestamp': timestamp,
    'webhook-signature': `v1,${signature}`,
  };
}

export function redisConnection(url: string) {
  return { host: '127.0.0.1', port: Number(new URL(url).port) };
}
