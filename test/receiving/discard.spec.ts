import { setTimeout as sleep } from 'node:timers/promises';
import { Controller } from '@nestjs/common';
import { PermanentWebhookError, WebhookEvent, WebhookHandler, WebhookInputError } from 'nestjs-hookline';
import { drainWebhooks } from 'nestjs-hookline/testing';
import { DataSource } from 'typeorm';
import { waitFor } from '../support/app.js';
import { event, gate, HMAC, useApps } from './rig.js';

const apps = useApps();

let steps: string[];
let slow: ReturnType<typeof gate>;
let sourceCount = 0;
beforeEach(() => {
  steps = [];
  slow = gate();
});
afterEach(() => slow.open());

@Controller('hooks')
class Hooks {
  @WebhookHandler('broken') broken({ id }: WebhookEvent) {
    steps.push(id);
    throw new PermanentWebhookError('No.');
  }
  @WebhookHandler('ask', { inline: true }) ask(received: WebhookEvent) {
    this.broken(received);
  }
  @WebhookHandler('slow') async slow() {
    steps.push('slow began');
    await slow.opened;
    steps.push('slow ended');
  }
  @WebhookHandler('slow') afterSlow() {
    steps.push('second handler');
  }
  @WebhookHandler('quick') quick() {
    steps.push('quick');
  }
}

function start(source = `source${++sourceCount}`, worker = true) {
  const sources = { [source]: { ...HMAC, orderingKey: ({ payload }: any) => payload.key } };
  return apps.start({ controllers: [Hooks], webhooks: { sources, worker } });
}

it.each(['broken', 'ask'])('a discarded event (%s) is revived by replay(id) alone', async (type) => {
  const rig = await start();
  const payload = event(type);
  await rig.post('/hooks', payload);
  const { id } = await rig.stored(payload.id, 'failed');
  await rig.events.discard(id);

  expect((await rig.post('/hooks', payload)).status).toBe(200);
  expect(await rig.events.replayMany({ status: 'ignored' })).toBe(0);
  expect(await rig.events.replayMany({ status: 'ignored', ids: [id] })).toBe(0);
  await drainWebhooks(rig.host.app);
  expect(await rig.stored(payload.id, 'ignored')).toMatchObject({ discarded: true, attemptCount: 1 });

  await rig.events.replay(id);
  expect(await rig.stored(payload.id, 'failed')).toMatchObject({ discarded: false, attemptCount: 2 });
  expect(steps).toEqual([payload.id, payload.id]);
});

describe('a running event with an ordering key', () => {
  async function running() {
    const rig = await start();
    const [first, next] = [event('slow', { key: 'k' }), event('quick', { key: 'k' })];
    for (const payload of [first, next]) await rig.post('/hooks', payload);
    await waitFor(() => expect(steps).toEqual(['slow began']));
    return { rig, first, next, id: (await rig.stored(first.id, 'pending')).id };
  }

  it.each([
    ['discarded', 'ignored'],
    ['purged', 'failed'],
  ] as const)('that is %s keeps the next waiting until its handler ends, and starts no other', async (how, status) => {
    const { rig, first, next, id } = await running();
    await (how === 'discarded' ? rig.events.discard(id) : rig.events.purge({ ids: [id] }));
    await rig.stored(first.id, status);
    await rig.deliver('/hooks', event('broken'), 'failed');
    await sleep(200);

    slow.open();
    await rig.stored(next.id);
    expect(steps.toSpliced(1, 1)).toEqual(['slow began', 'slow ended', 'quick']);
    expect(await rig.stored(first.id, status)).toMatchObject({ [how]: true, attempts: [] });
  });

  it('that is discarded and replayed does not run beside itself', async () => {
    const { rig, first, next, id } = await running();
    await rig.events.discard(id);
    await rig.events.replay(id);
    await sleep(200);

    slow.open();
    await Promise.all([rig.stored(first.id), rig.stored(next.id)]);
    expect(steps).toEqual(['slow began', 'slow ended', 'second handler', 'quick']);
  });

  it('that is discarded after its worker died lets the next go, without running again', async () => {
    const api = await start('crashed', false);
    const [first, next] = [event('slow', { key: 'k' }), event('quick', { key: 'k' })];
    for (const payload of [first, next]) await api.post('/hooks', payload);
    const { id } = await api.stored(first.id, 'pending');
    await api.host.get(DataSource).query(`UPDATE hookline_events SET lease = 'dead', turn = 0 WHERE seq = ${id}`);
    await api.events.discard(id);
    await api.host.close();

    const worker = await start('crashed');
    await worker.stored(next.id);
    expect(steps).toEqual(['quick']);
    await worker.stored(first.id, 'ignored');
  });
});

it.each(['ids', 'eventId', 'source', 'type', 'since', 'until'])('replayMany refuses an undefined %s', async (name) => {
  const rig = await start();
  await rig.deliver('/hooks', event('quick'));
  const replaying = rig.events.replayMany({ [name]: undefined, status: 'processed' });
  await expect(replaying).rejects.toThrow(WebhookInputError);
  await expect(replaying).rejects.toThrow(`filter.${name} is undefined`);
  await drainWebhooks(rig.host.app);
  expect(steps).toEqual(['quick']);
});

it.each([[[]], [new Set(['1'])], [Promise.resolve({ ids: ['1'] })], [7]])(
  'replayMany refuses %p as its filter',
  async (filter) => {
    const rig = await start();
    await expect(rig.events.replayMany(filter as object)).rejects.toThrow('filter must be an object');
  },
);
