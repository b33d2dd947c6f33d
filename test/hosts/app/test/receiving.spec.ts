import { Test } from '@nestjs/testing';
import { drainWebhooks, signWebhook } from 'nestjs-hookline/testing';
import { countPayments, invoicePaid, receivingJob } from '../src/receiving-job.js';
import { receivingApp, SOURCES } from '../src/receiving.js';

receivingJob(it);

it('is testable with @nestjs/testing and nestjs-hookline/testing', async () => {
  const app = (await Test.createTestingModule(receivingApp()).compile()).createNestApplication();
  await app.listen(0, '127.0.0.1');
  try {
    const payload = invoicePaid();
    const { headers, body } = signWebhook(SOURCES.stripe, { payload });

    const response = await fetch(`${await app.getUrl()}/stripe`, { method: 'POST', headers, body });
    await drainWebhooks(app);

    expect(response.status).toBe(200);
    expect(await countPayments(app, payload)).toBe(1);
  } finally {
    await app.close();
  }
});
