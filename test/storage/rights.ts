import type { WebhooksOptions } from 'nestjs-hookline';
import { hookline } from '../cli/terminal.js';
import { onRealServer } from '../support/database.js';
import { tablesOf } from './contents.js';
import { createFirstFormat, createRole, direct, nameOf, onMysql, onPostgres, transactional } from './server.js';
import { dialect, useStage } from './stage.js';

onRealServer('a role that lacks rights', () => {
  const stage = useStage();

  async function setUp() {
    const database = direct(await stage.database());
    const admin = await stage.connect(database);
    const role = await createRole(stage, admin, database);
    const everything = dialect === 'postgres' ? 'ALL TABLES IN SCHEMA public' : `${nameOf(database)}.*`;
    return {
      admin,
      role,
      migrate: (...flags: string[]) => hookline(['migrate', '--database-url', database.url!, ...flags]),
      grant: (rights: string, on = everything) => admin.query(`GRANT ${rights} ON ${on} TO ${role.name}`),
      /** The start fails, and once the statements in its error have been run, the app works. Gives the error. */
      async refusal(webhooks: WebhooksOptions) {
        const dataSource = await stage.connect(role.database);
        const { name, message } = await stage.context(dataSource, webhooks).then(
          () => new Error('It started.'),
          (error: Error) => error,
        );
        expect([name, message]).toEqual(['WebhookConfigError', expect.stringMatching(/run: GRANT /i)]);
        for (const statement of message.split(/run: /i)[1].split(';').slice(0, -1)) await admin.query(statement);
        const app = await stage.start(role.database, { webhooks, controllers: [transactional(() => {})] });
        await app.post({ id: 'e1', type: 'a' });
        await app.drain();
        expect(await app.statuses()).toEqual({ e1: 'processed' });
        return message;
      },
    };
  }

  describe.each([true, false])('with migrate: %s', (migrate) => {
    it.each(['', 'SELECT, INSERT, UPDATE', 'SELECT, INSERT, DELETE'])(
      "and only '%s' is told the GRANT",
      async (rights) => {
        const site = await setUp();
        await site.migrate();
        if (rights) await site.grant(rights);
        expect(await site.refusal({ migrate })).not.toMatch(/do not exist/);
      },
    );

    onPostgres('on PostgreSQL', () => {
      it('is told to grant EXECUTE', async () => {
        const site = await setUp();
        await site.migrate();
        await site.grant('ALL');
        await site.admin.query('REVOKE ALL ON PROCEDURE hookline_close_event FROM PUBLIC');
        expect(await site.refusal({ migrate })).toMatch(
          `Run: GRANT EXECUTE ON PROCEDURE public.hookline_close_event TO ${site.role.name};`,
        );
      });

      it.each([undefined, 'Web-hooks'])('is told to grant USAGE of the schema %s', async (schema) => {
        const site = await setUp();
        await site.migrate(...(schema ? ['--schema', schema] : []));
        await site.admin.query('REVOKE ALL ON SCHEMA public FROM PUBLIC');
        expect(await site.refusal({ migrate, schema })).toMatch(/GRANT USAGE ON SCHEMA/);
      });
    });
  });

  it('to create the tables is told the GRANT', async () => {
    const site = await setUp();
    if (dialect === 'postgres') await site.admin.query('REVOKE ALL ON SCHEMA public FROM PUBLIC');
    expect(await site.refusal({})).toMatch(/may not (read or )?create the webhook tables.*`hookline migrate`/);
  });

  it('to alter the tables is told so at an upgrade', async () => {
    const site = await setUp();
    await createFirstFormat(site.admin);
    await site.grant('SELECT, INSERT, UPDATE, DELETE');
    expect(await site.refusal({})).toMatch(/may not upgrade the webhook tables/);
  });

  onPostgres('on PostgreSQL', () => {
    it('to create the schema is told the GRANT', async () => {
      expect(await (await setUp()).refusal({ schema: 'hooks' })).toMatch(/GRANT CREATE ON DATABASE/);
    });

    it('to use the schema of its tables makes no second set further along its search path', async () => {
      const site = await setUp();
      await site.migrate('--schema', 'first');
      await site.grant('CREATE', 'SCHEMA public');
      await site.admin.query(`ALTER ROLE ${site.role.name} SET search_path = first, public`);
      expect(await site.refusal({})).toMatch(/GRANT USAGE ON SCHEMA first/);
      expect(await tablesOf(site.admin)).toEqual([]);
    });
  });

  onMysql('on MySQL and MariaDB', () => {
    it('to delete rows can still run `hookline migrate`', async () => {
      const site = await setUp();
      await site.grant('CREATE, ALTER, SELECT, INSERT, UPDATE');
      expect(await hookline(['migrate', '--database-url', site.role.database.url!])).toMatchObject({ code: 0 });
    });
  });
});
