import { query } from '../harness/rig.js';

const NOW = '(extract(epoch FROM now()) * 1000)::bigint';
const key = (text: string) => `left(translate(encode(sha256(convert_to(${text}, 'UTF8')), 'base64'), '+/', '-_'), 32)`;
/** The module's key for a single value. */
const keyOf = (text: string) => key(`'["' || ${text} || '"]'`);
const TYPE = "'invoice.' || n % 20";
const BODY = `convert_to('{"id":"evt_' || n || '","type":"invoice.paid","data":{"sentAt":0,"note":"' || repeat(md5(n::text), 4) || '"}}', 'UTF8')`;

export interface Seed {
  /** Keeps the ids of different seeds apart. */
  label: string;
  count: number;
  status: 'done' | 'failed' | 'due' | 'scheduled';
  /** Rows are spread over this many days before now. */
  days: number;
}

function common({ count, status, days }: Seed, done: string) {
  const createdAt = `${NOW} - (${count} - n)::bigint * ${days * 86_400_000} / ${count} - 1000`;
  const open = status === 'due' || status === 'scheduled';
  const attempts = status === 'due' ? 0 : 1;
  return {
    created_at: createdAt,
    status: `'${open ? 'pending' : status === 'done' ? done : status}'`,
    due_at: open ? `${NOW} + ${status === 'due' ? '0' : '7200000 + n'}` : 'NULL',
    finished_at: open ? 'NULL' : createdAt,
    type: TYPE,
    type_key: keyOf(TYPE),
    attempt_count: attempts,
    try_count: attempts,
    history: attempts ? `'{"at":0,"durationMs":1}' || chr(10)` : 'NULL',
  };
}

const insert = (table: string, columns: object, from: string) =>
  `INSERT INTO hookline_${table} (${Object.keys(columns)}) SELECT ${Object.values(columns)} FROM ${from}`;

/** Writes events of the Stripe source directly, which is many times quicker than receiving them. */
export function seedEvents(url: string, seed: Seed) {
  const id = `'rq_0${seed.label}' || lpad(n::text, 24, '0')`;
  const eventId = `'evt_${seed.label}' || n`;
  const rows = `generate_series(1, ${seed.count}) n`;
  const event = {
    source: "'stripe'",
    event_id: eventId,
    dedupe_key: `left(${keyOf(eventId)}, 8) || ${key(id)}`,
    request_id: id,
    tenant_key: "''",
  };
  return query(
    url,
    insert('requests', { id, headers: "'{}'", params: "'{}'", body: BODY }, rows),
    insert('events', { ...common(seed, 'processed'), ...event }, rows),
  );
}

/** Writes deliveries, spread over all the endpoints there are. */
export function seedDeliveries(url: string, seed: Seed) {
  const id = `'msg_0${seed.label}' || lpad(n::text, 24, '0')`;
  const rows = `generate_series(1, ${seed.count}) n`;
  const spread = `${rows} JOIN (SELECT *, row_number() OVER () - 1 AS place FROM hookline_endpoints) e
    ON e.place = n % (SELECT count(*) FROM hookline_endpoints) ORDER BY n`;
  const delivery = { lane: 'e.id', message_id: id, tenant: 'e.tenant', tenant_key: 'e.tenant_key', byte_count: 200 };
  return query(
    url,
    insert('messages', { id, delivery_count: 1, body: BODY }, rows),
    insert('deliveries', { ...common(seed, 'succeeded'), ...delivery }, spread),
  );
}

export async function seedBoth(url: string, seed: Seed) {
  process.stderr.write(`  seeding ${seed.count} ${seed.status} rows each way\n`);
  await Promise.all([seedEvents(url, seed), seedDeliveries(url, seed)]);
}
