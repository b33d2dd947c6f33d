// Run by `npm run test:browser`. Set SCREENSHOTS to a folder to keep a picture of each page.
import { join } from 'node:path';
import type { Browser, BrowserContextOptions, Page } from 'playwright-core';
import { Webhook } from 'standardwebhooks';
import { cookieFor, OPERATOR, startRig, tenant, type Rig } from '../admin/rig.js';
import { createTestDatabase, type TestDatabase } from '../support/database.js';
import { startPartner, type Partner } from '../support/partner.js';
import { launchChromium } from './chromium.js';
import { addSampleData } from './sample-data.js';

const MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>';

let database: TestDatabase;
let partner: Partner;
let browser: Browser;
let rig: Rig;
let sample: Awaited<ReturnType<typeof addSampleData>>;
let problems: string[];

beforeAll(async () => {
  [database, partner, browser] = await Promise.all([createTestDatabase(), startPartner(), launchChromium()]);
  rig = await startRig(database, {
    adapter: 'fastify',
    prefix: '/api',
    configure: (app) => app.setGlobalPrefix('api'),
  });
  sample = await addSampleData(rig, partner);
}, 90_000);
afterAll(async () => {
  await browser?.close();
  await rig?.close();
  partner?.close();
  await database?.drop();
});
beforeEach(() => void (problems = []));
afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  expect(problems).toEqual([]);
});

/** Any script error, breach of the content security policy or request to elsewhere fails the test. */
async function open(viewer: unknown, ending = '', options: BrowserContextOptions = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 880 }, ...options });
  await context.addCookies([{ name: 'answer', value: cookieFor(viewer).slice(7), url: rig.url }]);
  const page = await context.newPage();
  page.setDefaultTimeout(15_000);
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('console', (line) => /Security Policy|Trusted/.test(line.text()) && problems.push(line.text()));
  page.on('request', (request) => request.url().startsWith(rig.base) || problems.push(request.url()));
  await page.goto(rig.base + ending);
  return page;
}

const press = (page: Page, name: string) => page.getByRole('button', { name, exact: true }).last().click();
const follow = (page: Page, name: string | RegExp) => page.getByRole('link', { name }).last().click();
const seen = (page: Page, text: string | RegExp) => page.getByText(text).first().waitFor();
const attempts = (page: Page) => page.getByRole('region', { name: 'Attempts' });

async function keepPicture(page: Page, name: string, fullPage = true) {
  if (process.env.SCREENSHOTS) await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage });
}

async function failDeliveries(owner: string, type: string, count = 1) {
  const receiver = partner.receiver(({ response }) => void response.writeHead(500).end(`Ledger is locked ${MARKUP}`));
  await rig.endpoints.create({ url: receiver.url, tenant: owner });
  const messages = [];
  while (messages.length < count) messages.push(await rig.dispatcher.emit(type, { note: MARKUP }, { tenant: owner }));
  await rig.drain();
  return { receiver, message: messages[0] };
}

async function understandAndReplay(page: Page, { receiver, message }, actor: string) {
  await attempts(page).getByText('HTTP 500').waitFor();
  expect(await attempts(page).innerText()).toContain(`Ledger is locked ${MARKUP}`);
  expect(JSON.parse(await page.getByRole('region', { name: 'Payload' }).locator('pre').innerText()).data).toEqual({
    note: MARKUP,
  });
  expect(await page.locator('img, b').count()).toBe(0);

  receiver.reply = () => 200;
  await press(page, 'Replay');
  await attempts(page).getByText('HTTP 200').waitFor();
  await seen(page, 'Succeeded');
  expect(receiver.requests.map(({ headers }) => headers['webhook-id'])).toEqual([message.id, message.id]);
  expect(rig.actions.at(-1)).toMatchObject({ actor, action: 'delivery.replay' });
}

it.each([
  ['light', {}],
  ['dark', { colorScheme: 'dark' }],
  ['phone', { viewport: { width: 375, height: 740 }, isMobile: true, hasTouch: true }],
] as const)(
  'fits every page on the screen: %s',
  async (look, options) => {
    const { failing, delivery, event } = sample;
    const tours = {
      operator: ['overview', 'events', `events/${event.id}`, 'deliveries', `deliveries/${delivery.id}`, 'endpoints'],
      portal: ['endpoints', `endpoints/${failing.id}`, 'deliveries'],
    };
    for (const [role, places] of Object.entries(tours)) {
      const page = await open(role === 'portal' ? tenant('initech') : OPERATOR, '', options);
      for (const place of places) {
        await page.goto(`${rig.base}#/${place}`);
        await page.waitForFunction(
          (isDetail) =>
            document.querySelector('h1') &&
            !document.querySelector('.skeleton') &&
            !!document.querySelector('.columns') === isDetail,
          place.includes('/'),
        );
        await keepPicture(page, `${look}-${role}-${place.replace(/\/.*/, '-detail')}`);
        const overflowing = await page.$$eval(
          'html, .card',
          (all) => all.filter((each) => each.scrollWidth > each.clientWidth).length,
        );
        expect([place, overflowing]).toEqual([place, 0]);
      }
      const background = await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
      expect(Number(/\d+/.exec(background)[0]) < 128).toBe(look === 'dark');
    }
  },
  90_000,
);

it('lets an operator find, understand and replay a failed delivery', async () => {
  const failure = await failDeliveries('acme', 'order.shipped');
  const page = await open(OPERATOR);
  await page
    .getByRole('region', { name: 'Sending' })
    .getByRole('link', { name: /^Failed/ })
    .click();
  await page.getByRole('textbox', { name: 'Tenant' }).fill('acme');
  await page.keyboard.press('Enter');
  await page.getByRole('link', { name: 'invoice.paid' }).waitFor({ state: 'detached' });
  await follow(page, 'order.shipped');
  await understandAndReplay(page, failure, 'olive');
});

it("lets a tenant do the same by keyboard, and shows nothing of anyone else's", async () => {
  const failure = await failDeliveries('globex', 'order.returned');
  const page = await open(tenant('globex'), '/');
  await seen(page, failure.receiver.url);
  expect(await page.getByRole('navigation').getByRole('link').allInnerTexts()).toEqual(['Endpoints', 'Deliveries']);
  expect(await page.locator('tbody tr').count()).toBe(1);

  await page.keyboard.press('/');
  await page.keyboard.type(`${failure.message.id}\n`);
  await seen(page, 'order.returned');
  await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');
  await understandAndReplay(page, failure, 'someone@globex');

  await page.goto(`${rig.base}/#/deliveries/${sample.delivery.id}`);
  await seen(page, 'There is no such delivery.');
});

it('lets a tenant add, test, edit, rotate and delete an endpoint', async () => {
  const receiver = partner.receiver();
  const page = await open(tenant('newcomer'));
  const takeSecret = async () => {
    const secret = await page.getByText(/^whsec_/).innerText();
    await keepPicture(page, 'secret', false);
    await press(page, 'I have saved it');
    await page.getByText(secret).waitFor({ state: 'detached' });
    return secret;
  };
  await seen(page, 'No endpoints yet');
  await keepPicture(page, 'empty');
  await press(page, 'Add endpoint');
  await page.getByLabel('URL').fill('ftp://127.0.0.1/');
  await page.getByText('Headers').first().click();
  await page.getByLabel('Headers').fill('X-Team: blue');
  await press(page, 'Add');
  expect(await page.getByRole('alert').innerText()).toContain('http');
  await keepPicture(page, 'form', false);
  await page.getByLabel('URL').fill(receiver.url);
  await press(page, 'Add');
  const first = await takeSecret();

  await press(page, 'Edit');
  await page.getByLabel('Event types').fill('invoice.*, order.paid');
  await press(page, 'Save');
  await seen(page, 'invoice.*, order.paid');
  await press(page, 'Rotate secret');
  await press(page, 'Rotate');
  const second = await takeSecret();

  await press(page, 'Send test event');
  await seen(page, 'Succeeded');
  const [{ body, headers }] = receiver.requests;
  for (const secret of new Set([first, second])) new Webhook(secret).verify(body, headers);
  expect([first === second, headers['x-team']]).toEqual([false, 'blue']);

  await press(page, 'Delete');
  await press(page, 'Delete');
  await seen(page, 'No endpoints yet');
});

it('saves only the fields that were edited', async () => {
  const description = 'Ledger\nAsk Ann first ';
  const { id } = await rig.endpoints.create({ url: partner.receiver().url, tenant: 'notes', description });
  const page = await open(tenant('notes'), `#/endpoints/${id}`);
  await press(page, 'Edit');
  await page.getByLabel('Event types').fill('order.*');
  await press(page, 'Save');
  await seen(page, 'Saved.');
  expect(await rig.endpoints.get(id)).toMatchObject({ description, eventTypes: ['order.*'] });
});

it('replays the ticked deliveries, then all that a filter matches', async () => {
  const { receiver } = await failDeliveries('bulk', 'stock.low', 3);
  receiver.reply = () => 200;
  const page = await open(OPERATOR, '#/deliveries?tenant=bulk');
  await page.getByRole('checkbox').last().check();
  await press(page, 'Replay 1 selected');
  // The ticked row leaves the list while the question is open, and the question must stay about that row.
  await page.route('**/api/deliveries?*', (route) => route.fulfill({ json: { items: [], nextCursor: null } }));
  await page.evaluate(() => document.dispatchEvent(new Event('visibilitychange')));
  await seen(page, 'Nothing matches');
  await page.unrouteAll();
  await press(page, 'Replay');
  await seen(page, 'Queued 1 delivery again.');

  // The real replay, held open after its first batch so that its progress can be seen.
  const { replayMany } = rig.deliveries;
  rig.deliveries.replayMany = async function (...given) {
    delete rig.deliveries.replayMany;
    const replayed = await replayMany.apply(this, given);
    await seen(page, '2 queued so far');
    await keepPicture(page, 'progress', false);
    return replayed;
  };
  await press(page, 'Replay all failed');
  await press(page, 'Replay');
  await seen(page, 'Queued 2 deliveries again.');
  await receiver.received(6);
  expect((await rig.deliveries.get(sample.delivery.id)).status).toBe('failed');
});

it('lets an operator pause a source and replay a failed event', async () => {
  await rig.receive({ id: 'evt_markup', type: 'order.placed', fail: MARKUP });
  await rig.drain();
  rig.handler.broken = false;
  const page = await open(OPERATOR);
  await press(page, 'Pause');
  await seen(page, 'Paused shop.');
  expect(await rig.events.sources()).toEqual([{ name: 'shop', paused: true }]);
  await press(page, 'Resume');
  await seen(page, 'Resumed shop.');

  await page.getByRole('searchbox').fill('evt_markup');
  await page.keyboard.press('Enter');
  await follow(page, 'order.placed');
  await attempts(page).getByText(MARKUP).waitFor();
  expect(await page.getByRole('region', { name: 'Headers' }).innerText()).toContain('content-type');
  await press(page, 'Replay');
  await attempts(page).getByText('Handled').waitFor();
});

it('offers a read-only viewer no changes but the theme, and a stranger nothing', async () => {
  const page = await open({ ...OPERATOR, readOnly: true }, `#/endpoints/${sample.failing.id}`);
  await seen(page, 'Recent deliveries');
  await press(page, 'Switch between light and dark');
  await page.reload();
  await seen(page, 'Recent deliveries');
  expect(await page.evaluate(() => getComputedStyle(document.documentElement).colorScheme)).toBe('dark');
  expect(
    await page
      .getByRole('main')
      .getByRole('button', { name: /^(?!Copy)/ })
      .count(),
  ).toBe(0);
  await seen(await open(false), 'You do not have access');
});

it('says when data cannot be loaded, recovers, and marks a capped count', async () => {
  const page = await open(OPERATOR, '#/endpoints');
  await page.route('**/api/deliveries*', (route) => route.abort());
  await follow(page, 'Deliveries');
  await seen(page, 'The server could not be reached.');
  await keepPicture(page, 'error');
  await page.unrouteAll();
  await press(page, 'Try again');
  await seen(page, 'customer.updated');

  const { body: stats } = await rig.call(OPERATOR, 'GET /stats');
  stats.events.processed = stats.deliveries.succeeded = stats.countLimit;
  await page.route('**/api/stats', (route) => route.fulfill({ json: stats }));
  await follow(page, 'Overview');
  await seen(page, '50,000+');
  await seen(page, 'Longest wait');
  await keepPicture(page, 'dashboard', false);
});

it("refuses a form that another origin's page posts with the operator's cookie", async () => {
  const html = `<form method="post" action="${rig.base}/api/sources/shop/pause" enctype="text/plain"><button>Go</button></form>`;
  const other = partner.receiver(
    ({ response }) => void response.writeHead(200, { 'content-type': 'text/html' }).end(html),
  );
  const page = await (await open(OPERATOR)).context().newPage();
  await page.route('**/favicon.ico', (route) => route.abort());
  await page.goto(other.url);
  await press(page, 'Go');
  await seen(page, "another site's page");
  expect(await rig.events.sources()).toEqual([{ name: 'shop', paused: false }]);
});

it('lets an operator keep an endpoint disabled, and tells its tenant why the buttons are gone', async () => {
  const { id } = await rig.endpoints.create({ url: partner.receiver().url, tenant: 'locked' });
  await rig.endpoints.forTenant('locked').disable(id);
  const portal = await open(tenant('locked'), `#/endpoints/${id}`);
  const buttons = portal.getByRole('button', { name: /^(Enable|Delete|Keep disabled)$/ });
  await seen(portal, 'Disabled by hand.');
  expect(await buttons.allInnerTexts()).toEqual(['Enable', 'Delete']);

  const dashboard = await open(OPERATOR, `#/endpoints/${id}`);
  await press(dashboard, 'Keep disabled');
  await press(dashboard, 'Keep it');
  await seen(dashboard, 'only an operator can enable it');
  await portal.reload();
  await seen(portal, 'only an operator can enable it');
  await keepPicture(portal, 'portal-locked');
  expect(await buttons.count()).toBe(0);
  await press(portal, 'Edit');
  expect(await portal.getByLabel('URL').isEditable()).toBe(false);
});

it("shows an event's query as text", async () => {
  await rig.receive({ id: 'with-query', type: 'order.paid' }, `?order=${encodeURIComponent(MARKUP)}&tag=a&tag=b`);
  const [event] = (await rig.events.list({ limit: 1 })).items;
  const page = await open(OPERATOR, `#/events/${event!.id}`);
  const shown = await page.getByRole('region', { name: 'Query' }).innerText();
  for (const text of [MARKUP, '["a","b"]']) expect(shown).toContain(text);
});
