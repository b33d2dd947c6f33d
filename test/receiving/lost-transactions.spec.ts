import { Controller } from '@nestjs/common';
import { Webhook, WebhookEvent, WebhookHandler, WebhookTransaction } from 'nestjs-hookline';
import { DataSource, EntityManager, EntitySchema } from 'typeorm';
import { databaseKind, itOnSqlite, onRealServer } from '../support/database.js';
import { event, gate, HMAC, useApps, type Rig } from './rig.js';

const apps = useApps();

const Effect = new EntitySchema<{ id: number; cause: string }>({
  name: 'effect',
  columns: { id: { type: 'int', primary: true, generated: true }, cause: { type: 'varchar' } },
});
const Account = new EntitySchema<{ id: number; visits: number }>({
  name: 'account',
  columns: { id: { type: 'int', primary: true }, visits: { type: 'int' } },
});

let work: (manager: EntityManager, received: WebhookEvent) => Promise<unknown>;

@Controller('hooks')
class Hooks {
  @WebhookHandler('write')
  async write(@Webhook() received: WebhookEvent, @WebhookTransaction() manager: EntityManager) {
    await manager.insert(Effect, { cause: `before ${received.id}` });
    await work(manager, received);
  }
}

let rig: Rig;
apps.shared(
  () => ({
    controllers: [Hooks],
    typeorm: { entities: [Effect, Account], synchronize: true },
    webhooks: { sources: { shop: { ...HMAC, retrySchedule: ['10ms', '10ms'] } } },
  }),
  (started) =>
    (rig = started).host.get(DataSource).manager.insert(
      Account,
      [1, 2].map((id) => ({ id, visits: 0 })),
    ),
);

const ignore = () => undefined;
const writeAfter = (manager: EntityManager, id: string) => manager.insert(Effect, { cause: `after ${id}` });
const effectsOf = (id: string) =>
  Promise.all(
    ['before', 'after'].map((when) => rig.host.get(DataSource).manager.countBy(Effect, { cause: `${when} ${id}` })),
  );

onRealServer('a handler that catches a deadlock', () => {
  it.each(['after it', 'beside it'])('fails its attempt, and what it writes %s happens once', async (when) => {
    const locked = [gate(), gate()];
    work = async (manager, { id, attempt, payload: { side } }) => {
      if (attempt > 1) return writeAfter(manager, id);
      await manager.increment(Account, { id: 1 + side }, 'visits', 1);
      locked[side].open();
      await locked[1 - side].opened;
      const crossing = manager.query(`UPDATE account SET visits = visits + 1 WHERE id = ${2 - side}`).catch(ignore);
      if (when === 'after it') await crossing;
      await Promise.all([crossing, writeAfter(manager, id).catch(ignore)]);
    };
    const payloads = [0, 1].map((side) => event('write', { side }));
    const stored = await Promise.all(payloads.map((payload) => rig.deliver('/hooks', payload)));

    expect(stored.map(({ attemptCount }) => attemptCount).sort()).toEqual([1, 2]);
    for (const { id } of payloads) expect(await effectsOf(id)).toEqual([1, 1]);
    const [error] = stored.flatMap(({ attempts }) => attempts.flatMap(({ error }) => error ?? []));
    expect(error).toMatch(databaseKind === 'postgres' ? /transaction is aborted/ : /rolled .* back .*Deadlock/);
  });
});

itOnSqlite('a handler that catches an error that rolled SQLite back fails its attempt', async () => {
  work = async (manager, { id, attempt }) => {
    if (attempt === 1) await manager.query('INSERT OR ROLLBACK INTO account VALUES (1, 0)').catch(ignore);
    await writeAfter(manager, id).catch(ignore);
  };
  const payload = event('write');
  expect((await rig.deliver('/hooks', payload)).attemptCount).toBe(2);
  expect(await effectsOf(payload.id)).toEqual([1, 1]);
});

it('a handler may catch an error that leaves its transaction open', async () => {
  work = async (manager, { id }) => {
    await manager.transaction((nested) => nested.insert(Account, { id: 1, visits: 0 })).catch(ignore);
    await writeAfter(manager, id);
  };
  const payload = event('write');
  expect((await rig.deliver('/hooks', payload)).attemptCount).toBe(1);
  expect(await effectsOf(payload.id)).toEqual([1, 1]);
});
