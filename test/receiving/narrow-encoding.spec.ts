import { randomBytes } from 'node:crypto';
import { Controller, Param, Query } from '@nestjs/common';
import { WebhookHandler } from 'nestjs-hookline';
import { DataSource } from 'typeorm';
import { startApp } from '../support/app.js';
import { databaseKind, unpooled } from '../support/database.js';
import { event, HMAC, Rig } from './rig.js';

const itOnPostgres = databaseKind === 'postgres' ? it : it.skip;

@Controller('hooks/:shop')
class Hooks {
  @WebhookHandler('ask', { inline: true }) ask(@Param('shop') shop: string, @Query('text') text: string) {
    return `${shop} ${text}`;
  }
}

itOnPostgres('a LATIN1 database stores any text in a query, a route parameter and a reply', async () => {
  const name = `hookline_test_${randomBytes(6).toString('hex')}`;
  const serverUrl = unpooled(process.env.DATABASE_URL!);
  const url = Object.assign(new URL(serverUrl), { pathname: `/${name}` }).href;
  const server = await new DataSource({ type: 'postgres', url: serverUrl }).initialize();
  await server.query(`CREATE DATABASE ${name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0`);
  const database = { options: { type: 'postgres', url } } as const;
  const app = await startApp({ database, controllers: [Hooks], webhooks: { sources: { shop: HMAC } } });
  try {
    const rig = new Rig(app);
    const payload = event('ask');
    const ask = () => rig.post(encodeURI('/hooks/東京?text=✓👍'), payload);
    expect([await ask(), await ask()]).toMatchObject(Array(2).fill({ status: 200, text: '東京 ✓👍' }));
    expect(await rig.stored(payload.id)).toMatchObject({ params: { shop: '東京' }, query: { text: '✓👍' } });
  } finally {
    await app.close();
    await server.query(`DROP DATABASE ${name} WITH (FORCE)`).finally(() => server.destroy());
  }
});
