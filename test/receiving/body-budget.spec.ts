import { setTimeout as sleep } from 'node:timers/promises';
import { request, type ClientRequest } from 'node:http';
import { gzipSync } from 'node:zlib';
import { Controller, Post, Req, UseGuards } from '@nestjs/common';
import { WebhookSignatureGuard } from 'nestjs-hookline';
import { signWebhook } from 'nestjs-hookline/testing';
import { ADAPTERS, waitFor } from '../support/app.js';
import { gate, HMAC, useApps, type Rig } from './rig.js';

const KIB = 2 ** 10;
const MIB = 2 ** 20;
const apps = useApps();

describe.each(ADAPTERS)('on %s', (adapter) => {
  const held: (() => void)[] = [];
  // Nothing is stored here, so that the size of these bodies is no load on the database.
  @Controller()
  @UseGuards(WebhookSignatureGuard)
  class Sizes {
    @Post('size') size(@Req() { rawBody }: { rawBody: Buffer }) {
      return String(rawBody.length);
    }
    @Post('hold') async hold() {
      const { open, opened } = gate();
      held.push(open);
      await opened;
    }
  }

  let rig: Rig;
  let connections: { bytesRead: number }[];
  apps.shared(
    () => ({ adapter, controllers: [Sizes], webhooks: { sources: { only: { ...HMAC, bodyLimit: 70 * MIB } } } }),
    (started) => (rig = started).host.app.getHttpServer().on('connection', (each: never) => connections.push(each)),
  );
  const open: ClientRequest[] = [];
  beforeEach(() => void (connections = []));
  afterEach(() => open.splice(0).forEach((each) => each.destroy()));

  const arrived = (bytes: number) =>
    waitFor(() => expect(connections.reduce((sum, { bytesRead }) => sum + bytesRead, 0)).toBeGreaterThan(bytes));
  function signed(size: number) {
    const { headers, body } = signWebhook(HMAC, { payload: 'x'.repeat(size) });
    return { headers: { ...headers, 'content-type': 'text/plain' }, body: Buffer.from(body) };
  }
  /** Sends a part of a forged body, and stays connected. */
  function stall(declared: number, sent: number) {
    const headers = { ...signed(1).headers, 'content-length': declared, connection: 'keep-alive' };
    const sender = request(`${rig.host.url}/size`, { method: 'POST', headers, agent: false }).on('error', () => {});
    const state = { sender, status: undefined as number | undefined };
    sender.on('response', ({ statusCode }) => (state.status = statusCode)).write(Buffer.alloc(sent));
    open.push(sender);
    return state;
  }

  it('takes no room for bytes that were only declared', async () => {
    const stalled = [25, 25, 14].map((size) => stall(size * MIB, 132 * KIB));
    await arrived(3 * 132 * KIB);
    expect((await rig.send('/size', signed(MIB))).text).toBe(String(MIB));
    expect(stalled.map(({ status }) => status)).toEqual([undefined, undefined, undefined]);
  });

  it('drops the slowest sender when room is short, and no other', async () => {
    const trickling = stall(32 * MIB, 31 * MIB);
    const timer = setInterval(() => trickling.sender.write('x'), 50);
    await arrived(31 * MIB);
    const stalled = stall(32 * MIB, 31 * MIB);
    await arrived(62 * MIB);
    const answer = await rig.send('/size', signed(4 * MIB)).finally(() => clearInterval(timer));

    expect(answer.text).toBe(String(4 * MIB));
    await waitFor(() => expect([trickling.status, stalled.status]).toEqual([undefined, 408]));
  }, 60_000);

  it('lets a body wait, unread, behind whole ones', async () => {
    const whole = signed(30 * MIB);
    const first = [1, 2].map(() => rig.send('/hold', whole));
    await waitFor(() => expect(held).toHaveLength(2));
    const waiting = rig.send('/hold', whole);
    // Longer than it takes to find a sender slow.
    await sleep(2_500);
    const [heldThen, readThen] = [held.length, connections[2].bytesRead];
    held.splice(0).forEach((release) => release());
    await waitFor(() => expect(held).toHaveLength(1));
    held.pop()!();

    expect(heldThen).toBe(2);
    expect(readThen).toBeLessThan(MIB);
    expect((await Promise.all([...first, waiting])).map(({ status }) => status)).toEqual([201, 201, 201]);
  }, 60_000);

  it('serves many large senders at once, with a length, in chunks and compressed', async () => {
    const { headers, body } = signed(4 * MIB);
    const kinds = [
      { headers, body },
      { headers, body: [body] },
      { headers: { ...headers, 'content-encoding': 'gzip' }, body: gzipSync(body) },
      { headers: { ...headers, 'content-encoding': 'gzip' }, body: gzipSync(body, { level: 0 }) },
    ];
    const answers = await Promise.all(Array.from({ length: 40 }, (_, index) => rig.send('/size', kinds[index % 4])));
    expect(new Set(answers.map(({ text }) => text))).toEqual(new Set([String(4 * MIB)]));
  }, 90_000);
});
