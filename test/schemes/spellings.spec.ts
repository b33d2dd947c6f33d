import { createHmac } from 'node:crypto';
import { type WebhookScheme, safeEqual } from 'nestjs-hookline';
import { useSchemesApp } from './rig.js';
import { SAMPLES, secret, whsec } from './samples.js';

const TOKEN = 'Grüße-à';
const inUtf8 = (text: string) => Buffer.from(text).toString('latin1');
const mac = (text: string) => createHmac('sha256', secret).update(text).digest('hex');

const rawToken: WebhookScheme = {
  name: 'raw-token',
  verify: ({ headers }, secrets) => secrets.some((token) => safeEqual(headers['x-pin'], token)),
};
const signedShop: WebhookScheme = {
  name: 'signed-shop',
  verify: (request) => safeEqual(request.header('x-mac'), mac(request.header('x-shop') + request.body.toString())),
};

const { sign, post, run } = useSchemesApp({
  umlaut: { scheme: 'gitlab', token: TOKEN },
  chinese: { scheme: 'gitlab', token: '密码' },
  'raw-token': { scheme: rawToken, secret: TOKEN },
  'signed-shop': { scheme: signedShop, secret },
  'id-in-header': { scheme: 'hmac', secret, eventId: ({ headers }: any) => headers['x-id'] },
});

async function statusWith(name: string, headers: Record<string, string>, request = sign(name, { id: 'e1' })) {
  return (await post(name, { ...request, headers: { ...request.headers, ...headers } })).statuses[0];
}

describe('a list of signatures', () => {
  const other = (entry: string) => entry.replace(/([,=]).{8}/, (_, mark) => `${mark}00000000`);

  describe.each(['standard', 'standard-v1a', 'gitlab'])('of %s', (name) => {
    it.each([' ', ', ', ',', ',\t'])('may be joined by %j', async (joint) => {
      const request = sign(name, {});
      const good = request.headers['webhook-signature']!;
      const status = (...list: string[]) => statusWith(name, { 'webhook-signature': list.join(joint) }, request);
      const bad = other(good);
      expect([await status(good, bad), await status(bad, good), await status(bad, bad)]).toEqual([200, 200, 401]);
    });
  });

  it.each([
    ['stripe', 'stripe-signature'],
    ['paddle', 'paddle-signature'],
    ['hmac-timestamped', 'x-signature'],
  ])('of %s may be joined by ", "', async (name, header) => {
    const request = sign(name, { id: 'e1' });
    const [time, joint, good] = request.headers[header]!.split(/([,;])/) as [string, string, string];
    const status = (...list: string[]) => statusWith(name, { [header]: time + joint + list.join(', ') }, request);
    const bad = other(good);
    expect([await status(good, bad), await status(bad, good), await status(bad, bad)]).toEqual([200, 200, 401]);
  });
});

describe('a signed request without a body', () => {
  const LABELS = ['application/json', 'application/x-www-form-urlencoded', 'text/plain; charset=none'];
  const empty = (label: string, input = {}) => ({ payload: '', headers: { 'content-type': label }, ...input });

  it.each(['github', 'standard', 'shopify', 'gitlab', 'gitlab-token', 'razorpay'])(
    'is one event of %s, under the id in its header',
    async (name) => {
      const events = await run(name, ...LABELS.map((label) => empty(label, { id: 'e1' })));
      expect(events.map(({ id, payload, rawBody }) => [id, payload, rawBody.length])).toEqual([['e1', {}, 0]]);
    },
  );

  it("takes its id from the source's eventId", async () => {
    expect(await run('id-in-header', { payload: '', headers: { 'x-id': 'e1' } })).toMatchObject([{ id: 'e1' }]);
  });

  it.each(['slack', 'zoom', 'linear', 'meta', 'adyen'])('runs each time on %s, having no id', async (name) => {
    expect(await run(name, empty('application/json'), empty('application/json'))).toHaveLength(2);
  });

  it.each(['sendgrid', 'wechat-pay'])('holds no event of %s', async (name) => {
    expect(await run(name, empty('application/json'))).toEqual([]);
  });

  it.each(['hubspot', 'twilio'])('has the signed query as its payload on %s', async (name) => {
    const events = await run(name, empty('application/json', { url: `/${name}?portalId=7` }));
    expect(events.map(({ payload }) => payload)).toEqual([{ portalId: '7' }]);
  });

  it('is still refused under the signature of another body', async () => {
    for (const name of ['github', 'standard', 'zoom']) {
      const request = sign(name, { type: SAMPLES[name]!.type });
      expect((await post(name, { ...request, body: '' })).statuses).toEqual([401]);
    }
  });
});

it('reads UTF-8 under a charset name that is unknown', async () => {
  const headers = { 'content-type': 'application/json; charset=utf8mb4' };
  expect(await run('stripe', { payload: { id: 'e1', name: 'Zoë' }, headers })).toMatchObject([
    { payload: { name: 'Zoë' } },
  ]);
});

describe.each([
  ['UTF-8', inUtf8],
  ['Latin-1', (text: string) => text],
])('a header in %s', (_, spell) => {
  const body = '{"id":"e1"}';
  const bare = { headers: {}, body };

  it("equals GitLab's token", async () => {
    expect(await statusWith('umlaut', { 'x-gitlab-token': spell(TOKEN) })).toBe(200);
    expect(await statusWith('umlaut', { 'x-gitlab-token': spell(TOKEN.replace('ü', 'ö')) })).toBe(401);
  });

  it("equals an own scheme's secret", async () => {
    expect(await statusWith('raw-token', { 'x-pin': spell(TOKEN) }, bare)).toBe(200);
  });

  it('is signed as its text by an own scheme', async () => {
    expect(await statusWith('signed-shop', { 'x-shop': spell('Café'), 'x-mac': mac(`Café${body}`) }, bare)).toBe(200);
  });

  it('is signed and kept as its text when it is a Standard Webhooks id', async () => {
    const time = String(Math.floor(Date.now() / 1000));
    const key = Buffer.from(whsec.slice('whsec_'.length), 'base64');
    const signature = createHmac('sha256', key).update(`größe.${time}.${body}`).digest('base64');
    const headers = { 'webhook-id': spell('größe'), 'webhook-timestamp': time, 'webhook-signature': `v1,${signature}` };
    expect((await post('standard', { headers, body })).events).toMatchObject([{ id: 'größe' }]);
  });
});

it.each(['chinese', 'standard', 'github', 'shopify', 'razorpay'])(
  'signWebhook gives headers that fetch can send to %s',
  async (name) => {
    expect(await run(name, { id: '注文-1' })).toMatchObject([{ id: '注文-1' }]);
  },
);
