import { Body, Controller, type INestApplication, Post, UseGuards } from '@nestjs/common';
import { WebhookSignatureGuard, WebhookSource } from 'nestjs-hookline';
import { drainWebhooks } from 'nestjs-hookline/testing';
import assert from 'node:assert/strict';
import { type Adapter, ADAPTERS, withApp } from './host.js';
import { countPayments, invoicePaid, postAsStripe } from './receiving-job.js';
import { receivingApp } from './receiving.js';

/** From the script that has started the agent. */
declare const activeTrace: () => unknown;

@Controller()
class OwnController {
  @Post('guarded/stripe')
  @WebhookSource('stripe')
  @UseGuards(WebhookSignatureGuard)
  guarded(@Body('type') type: string): void {
    assert.equal(type, 'invoice.paid');
  }

  @Post('echo')
  echo(@Body() body: unknown): unknown {
    return body;
  }
}

async function check(adapter: Adapter): Promise<void> {
  const traced: boolean[] = [];
  const configure = (app: INestApplication) => {
    app.useGlobalGuards({ canActivate: () => traced.push(Boolean(activeTrace())) > 0 });
    if (adapter !== 'Express') return;
    app.use((request: { url: string }, _response: unknown, next: () => void) => {
      request.url = request.url.replace('/old/', '/');
      next();
    });
  };
  const job = async (app: INestApplication, url: string) => {
    Reflect.set(globalThis, 'appPort', new URL(url).port);
    for (const base of adapter === 'Express' ? [url, `${url}/old`] : [url]) {
      // Larger than the app's own parser allows on Express.
      const event = { ...invoicePaid(), padding: 'x'.repeat(200_000) };
      const body = JSON.stringify(event, null, 2);
      assert.equal(await postAsStripe(base, body), 200);
      assert.equal(await postAsStripe(base, body, 'whsec_guessed'), 401);
      assert.equal(await postAsStripe(`${base}/guarded`, body), 201);
      await drainWebhooks(app);
      assert.equal(await countPayments(app, event), 1);
    }
    const headers = { 'content-type': 'application/json' };
    const echoed = await fetch(`${url}/echo`, { method: 'POST', headers, body: '{"a": 1}' });
    assert.equal(await echoed.text(), '{"a":1}');
    assert.deepEqual(new Set(traced), new Set([true]), `The agent did not trace every request on ${adapter}.`);
  };
  const metadata = receivingApp();
  await withApp(adapter, { ...metadata, controllers: [...metadata.controllers!, OwnController] }, job, configure);
}

async function main(): Promise<void> {
  for (const adapter of Object.keys(ADAPTERS) as Adapter[]) await check(adapter);
  // An agent's own timers may keep the process alive.
  process.exit(0);
}

void main();
