export const CALLERS = 64;
export const EVENT_BYTES = 1_600;
export const STRIPE_SECRET = 'whsec_benchmark';
export const ROUTE = '/stripe/webhook';

/** One clock for every process on the machine. */
export const clockMs = () => Number(process.hrtime.bigint()) / 1e6;

/** An invoice of about `bytes` bytes, with the nesting and the mix of values that real ones have. */
export function invoice(bytes: number) {
  const line = (n: number) => ({
    id: `il_${((n + 1) * 2_654_435_761).toString(36)}`,
    amount: 1_200 + n,
    description: `Seat ${n} × Team plan`,
    period: { start: 1_798_761_600 + n, end: 1_801_440_000 + n },
    taxable: n % 2 === 0,
  });
  const lines = Array.from(
    { length: Math.max(0, Math.round((bytes - 200) / (JSON.stringify(line(9)).length + 2))) },
    (_, n) => line(n),
  );
  return { id: 'in_1', customer: 'cus_1', currency: 'eur', total: 1_200, lines };
}

/** Runs `count` calls through a fixed number of callers, each waiting for its last. */
export async function inParallel(
  count: number,
  callers: number,
  call: (index: number, caller: number) => Promise<unknown>,
) {
  let next = 0;
  await Promise.all(
    Array.from({ length: callers }, async (_, caller) => {
      while (next < count) await call(next++, caller);
    }),
  );
}
