import { DataSource } from 'typeorm';
import type { Rig } from '../admin/rig.js';
import type { Partner } from '../support/partner.js';

const HALF_HOUR_MS = 1_800_000;

/** A made-up day: steady traffic, and one outage in each direction. */
export async function addSampleData(rig: Rig, partner: Partner) {
  const down = partner.receiver(({ response }) => void response.writeHead(503).end('{"error":"upstream unavailable"}'));
  const add = (tenant, description, { url }, more = {}) => rig.endpoints.create({ url, tenant, description, ...more });
  const failing = await add('initech', 'Accounting', down, { retrySchedule: ['10ms'], eventTypes: ['invoice.paid'] });
  await add('initech', 'Data warehouse', partner.receiver());
  await add('hooli', 'Production', partner.receiver());
  await rig.endpoints.disable((await add('hooli', 'Staging', partner.receiver())).id, 'Moving to a new cluster.');

  const types = ['invoice.created', 'invoice.paid', 'customer.updated'];
  for (let n = 0; n < 6; n++) {
    const [type, tenant] = [types[n % 3], n % 2 ? 'initech' : 'hooli'];
    const data = { invoice: `in_10${n}`, amount: 4_900 + n, currency: 'eur', lines: [{ plan: 'Team', seats: 12 }] };
    await rig.dispatcher.emit(type, data, { tenant });
    await rig.receive({
      id: `evt_1Qx7Lm${n}`,
      type,
      tenant,
      data,
      ...(n === 4 && { fail: 'No customer has the id cus_42.' }),
    });
  }
  await rig.drain();
  await addHistory(rig.get(DataSource));
  const [delivery] = (await rig.deliveries.list({ endpointId: failing.id })).items;
  const [event] = (await rig.events.list({ tenant: 'hooli', status: 'failed' })).items;
  return { failing, delivery, event };
}

/** Charts read counts by the minute, and nothing but waiting a day would fill them otherwise. */
async function addHistory(database: DataSource) {
  const now = Math.floor(Date.now() / HALF_HOUR_MS) * HALF_HOUR_MS;
  const rows = Array.from({ length: 47 }, (_, index) => {
    const load = 1.3 + Math.sin(index / 7.5 - 2.4) + ((index * 37) % 11) / 30;
    const outage = (at: number) => Math.max(0, 1 - Math.abs(index - at) / 3);
    return Object.entries({
      'event.received': load * 330,
      'event.retrying': outage(18) * 26 + ((index * 5) % 7) / 2,
      'event.failed': outage(19) * 8,
      'event.backlog-age': outage(19) * 48_000 + load * 1_100,
      'delivery.succeeded': load * 610 * (1 - outage(38) / 3),
      'delivery.retrying': outage(38) * 140 + ((index * 3) % 8) * 2,
      'delivery.failed': outage(39) * 45,
      'delivery.backlog-age': outage(39) * 210_000 + load * 4_000,
    }).map(([metric, total]) => `(${now - (47 - index) * HALF_HOUR_MS}, '${metric}', ${Math.round(total)})`);
  });
  await database.query(`INSERT INTO hookline_activity (minute_at, metric, total) VALUES ${rows.flat().join(', ')}`);
}
