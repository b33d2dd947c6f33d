// Every app process runs under a 256 MiB heap. These scenarios also bound what lies outside the heap.
import assert from 'node:assert/strict';
import { gzipSync } from 'node:zlib';
import { describe, startLoad, underLoad, USUAL_SENDERS } from '../rig/load.mjs';
import { LOAD_TYPES, requestFor, signed, SPARE_TYPE } from '../rig/rig.mjs';
import { now, post, seconds, sleep, times, until, within } from '../rig/tools.mjs';

const MIB = 1024 * 1024;
const BODY_LIMIT = 5 * MIB;
const RESIDENT_LIMIT_MIB = 640;
const AT_ONCE = 200;
const PIECE_BYTES = 128 * 1024;

async function peakMemory(rig) {
  const peaks = await Promise.all(rig.instances.map(async (instance) => (await instance.control('memory')).peakMiB));
  assert.ok(Math.max(...peaks) < RESIDENT_LIMIT_MIB, `The processes grew to ${peaks.join(', ')} MiB.`);
  return `peak resident ${Math.max(...peaks)} MiB`;
}

function badRequests() {
  const oversized = Buffer.alloc(BODY_LIMIT + 1, ' ');
  const large = oversized.subarray(1);
  const { headers } = signed('another body');
  const bomb = gzipSync(Buffer.alloc(200 * MIB));
  return [
    { name: 'oversized', status: 413, limitMs: 5_000, headers, body: oversized },
    { name: 'unsigned', status: 401, limitMs: 5_000, body: large },
    { name: 'nested', status: 400, limitMs: 5_000, ...signed(`{"id":"n","a":${'['.repeat(5e4)}${']'.repeat(5e4)}}`) },
    { name: 'wrongly signed', status: 401, headers, body: large },
    {
      name: 'oversized in chunks',
      status: 413,
      headers: { ...headers, 'transfer-encoding': 'chunked' },
      body: oversized,
    },
    { name: 'gzip bomb', status: 413, headers: { ...headers, 'content-encoding': 'gzip' }, body: bomb },
  ];
}

async function refuseAll({ port }, { name, status, limitMs, body, ...request }) {
  // A connection of its own for each, kept alive as a provider's is.
  const headers = { ...request.headers, connection: 'keep-alive' };
  if (!headers['transfer-encoding']) headers['content-length'] = body.length;
  // In pieces, or copying a gigabyte into the sockets would hold up this process and be timed as the answer.
  const beginsAt = now() + 500;
  const write = async (out) => {
    // All are connected by then, so that the bodies really come at once.
    await sleep(beginsAt - now());
    for (let at = 0; at < body.length && !out.destroyed; at += PIECE_BYTES) {
      await new Promise((written) => out.write(body.slice(at, at + PIECE_BYTES), () => setImmediate(written)));
    }
    out.end();
  };
  const answers = await Promise.all(
    times(AT_ONCE, () => post({ port, agent: false }, '/main', { headers, write, timeoutMs: 30_000 })),
  );
  const slowestMs = now() - beginsAt;
  within(limitMs ?? 25_000, slowestMs, `Refusing ${name} bodies`);
  const wrong = answers.filter((answer) => answer.status !== status);
  assert.deepEqual(wrong.slice(0, 3), [], `${name}: ${wrong.length} answers were not ${status}.`);
  return slowestMs;
}

/** Sends a signed event of about this size, with a pause after each piece. */
async function sendLarge(rig, { port }, bytes, pauseMs = 0) {
  const event = rig.ledger.addEvent({ padding: 'x'.repeat(bytes) });
  const { headers, body } = requestFor(event);
  const write = async (out) => {
    for (let at = 0; at < body.length && !out.destroyed; at += PIECE_BYTES) {
      await new Promise((written) => out.write(body.slice(at, at + PIECE_BYTES), written));
      await sleep(pauseMs);
    }
    out.end();
  };
  const request = { headers: { ...headers, 'content-length': body.length }, write, timeoutMs: 90_000 };
  const { status, tookMs } = await post({ port, agent: false }, '/main', request);
  assert.equal(status, 200);
  event.answeredAt = now();
  return tookMs;
}

/** Copies the table's newest row, whatever its columns are. Sending a million would take most of the run. */
async function multiply(rig, table, count, where, changes) {
  const rows = await rig.query(
    "SELECT column_name FROM information_schema.columns WHERE table_name = $1 AND column_name <> 'seq'",
    [table],
  );
  const columns = rows.map((row) => row.column_name);
  await rig.query(`
    INSERT INTO ${table} (${columns}) SELECT ${columns.map((column) => changes[column] ?? column)}
    FROM (SELECT * FROM ${table} WHERE ${where} LIMIT 1) template, generate_series(1, ${count}) AS n`);
}

async function setWorkers(rig, worker) {
  await Promise.all(rig.instances.map((instance) => instance.configure({ ...instance.settings, worker })));
}

const NO_WORKERS = times(3, () => ({ worker: false }));

export default [
  {
    name: 'ten times the usual load',
    alone: true,
    async run(rig, { full }) {
      const began = now();
      await startLoad(rig, { count: full ? 50_000 : 5_000, perSecond: Infinity, senders: USUAL_SENDERS * 10 }).finished;
      const counts = await rig.settle();
      return [`done in ${seconds(now() - began)}`, await peakMemory(rig), describe(counts)];
    },
  },
  {
    name: `${AT_ONCE} bad bodies at once`,
    alone: true,
    run: (rig) =>
      underLoad(rig, {}, async () => {
        const notes = [];
        for (const request of badRequests()) {
          const [express, fastify] = rig.instances;
          const slowestMs = Math.max(await refuseAll(express, request), await refuseAll(fastify, request));
          notes.push(`${request.name} ${seconds(slowestMs)}`);
        }
        return { notes: [...notes, await peakMemory(rig)] };
      }),
  },
  {
    name: 'large bodies from stalled forgers, and from many providers',
    alone: true,
    async run(rig) {
      const [instance] = rig.instances;
      const headers = { ...signed('another body').headers, 'content-length': BODY_LIMIT, connection: 'keep-alive' };
      const almostAll = Buffer.alloc(BODY_LIMIT - 1);
      const forgers = [];
      const write = (out) => forgers.push(out) && out.write(almostAll);
      times(50, () => post({ port: instance.port, agent: false }, '/main', { headers, write, timeoutMs: 60_000 }));
      await sleep(1_000);
      const besideForgersMs = await sendLarge(rig, instance, 4 * MIB);
      forgers.forEach((out) => out.destroy());

      const crowdMs = await Promise.all(times(40, () => sendLarge(rig, instance, 4 * MIB, 50)));
      const counts = await rig.settle();
      return [
        within(10_000, besideForgersMs, 'accepted beside 50 stalled forgers in'),
        `40 providers accepted in ${seconds(Math.max(...crowdMs))}`,
        await peakMemory(rig),
        describe(counts),
      ];
    },
  },
  {
    name: 'a backlog of large events',
    alone: true,
    instances: NO_WORKERS,
    async run(rig) {
      const padding = 'x'.repeat(BODY_LIMIT - 1_000);
      for (let sent = 0; sent < 120; sent += 4) {
        await Promise.all(times(4, () => rig.send(rig.ledger.addEvent({ padding, behaviour: 'slow' }))));
      }
      await setWorkers(rig, true);
      const began = now();
      const counts = await rig.settle();
      return [`done in ${seconds(now() - began)}`, await peakMemory(rig), describe(counts)];
    },
  },
  {
    name: 'a large backlog in each direction',
    alone: true,
    leavesBacklog: true,
    instances: NO_WORKERS,
    async run(rig, { full }) {
      const count = full ? 1_000_000 : 50_000;
      await rig.send(rig.ledger.addEvent({}));
      const [{ id }] = await rig.emit([{ type: LOAD_TYPES[0] }]);
      const pending = "status = 'pending'";
      const [{ request_id: request }] = await rig.query(`SELECT request_id FROM hookline_events WHERE ${pending}`);
      const copy = "'copy_' || lpad(n::text, 7, '0')";
      await Promise.all([
        multiply(rig, 'hookline_requests', count, `id = '${request}'`, { id: copy }),
        multiply(rig, 'hookline_events', count, pending, { event_id: copy, dedupe_key: copy, request_id: copy }),
        multiply(rig, 'hookline_messages', count, `id = '${id}'`, { id: copy, idempotency_key: 'NULL' }),
        multiply(rig, 'hookline_deliveries', count, pending, { message_id: copy }),
      ]);

      await setWorkers(rig, true);
      const began = now();
      const [fresh] = await rig.emit([{ type: SPARE_TYPE }]);
      const { at } = await until('a delivery to another endpoint', () => fresh.arrivals[0]);
      await sleep(full ? 20_000 : 2_000);
      const done = async (table, status) =>
        Number(
          (await rig.query(`SELECT count(*) FROM ${table} WHERE status = '${status}' AND ${copies[table]}`))[0].count,
        );
      const copies = { hookline_events: "event_id LIKE 'copy%'", hookline_deliveries: "message_id LIKE 'copy%'" };
      const progress = () =>
        Promise.all([done('hookline_events', 'processed'), done('hookline_deliveries', 'succeeded')]);
      const [handled, sent] = await until(
        'both backlogs to shrink',
        () => progress().then((counts) => Math.min(...counts) >= 2_000 && counts),
        { everyMs: 500 },
      );
      assert.deepEqual(
        rig.instances.flatMap(({ deaths }) => deaths),
        [],
      );
      return [
        `${count} pending each way`,
        `${handled} handled and ${sent} sent in ${seconds(now() - began)}`,
        within(5_000, at - began, 'a delivery to another endpoint'),
        await peakMemory(rig),
      ];
    },
  },
];
