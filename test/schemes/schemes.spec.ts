import { createHmac } from 'node:crypto';
import fc from 'fast-check';
import { SCHEME_NAMES, type WebhookScheme, WebhookRejection, bindScheme, parseBody } from '../../src/schemes/index.js';
import { safeEqual, textAt } from '../../src/schemes/public.js';
import { signWebhook } from '../../src/testing/sign-webhook.js';
import {
  NOW,
  SAMPLES,
  oddBody,
  oddContentType,
  oddHeader,
  receive,
  rsa,
  secret,
  signed,
  signsAnyBytes,
  sourceOf,
  withHeaders,
} from './samples.js';
import { VECTORS, expectEvents } from './vectors.js';

const seeded = (numRuns: number) => ({ seed: 20270102, numRuns });

describe('vectors', () => {
  it('cover twenty providers', () => {
    expect([VECTORS.length, new Set(VECTORS.map(({ provider }) => provider)).size]).toEqual([166, 20]);
  });

  it.each(VECTORS)('$title', (vector) => {
    const result = receive(vector.source, vector.request, vector.now * 1000);
    if (!vector.expect.accepted) return expect(result).toMatchObject({ status: 401 });
    if (vector.expect.handshake)
      return expect({ body: '', ...result.handshake }).toMatchObject(vector.expect.handshake);
    expectEvents(vector, result.events);
    if (vector.expect.response) expect(result.acknowledgement).toEqual(vector.expect.response);
  });
});

it('has a sample of every scheme', () => {
  expect(new Set(Object.values(SAMPLES).map(({ source }) => source.scheme))).toEqual(new Set(SCHEME_NAMES));
});

describe.each(Object.entries(SAMPLES))('%s', (name, { source, type, id = 'evt_1', window, unsigned, signsFields }) => {
  const note = 'Zoë & 東京 = 🎉';
  const request = signed(name, { payload: { merchantReference: note }, id: 'evt_1', type });
  const signatureHeaders = Object.keys(request.headers).filter((header) =>
    /(signature(-256|-v3|-ed25519)?|sha256|mac|gitlab-token)$/.test(header),
  );

  it('reads what signWebhook signs', () => {
    const { events } = receive(source, request);
    expect(events).toMatchObject([{ id, type }]);
    expect(JSON.stringify(events[0].payload)).toContain(note);
    if (events[0].wholeBody) expect(parseBody(request)).toEqual(events[0].payload);
  });

  it('gives a retry the id of the first attempt, and another event another id', () => {
    const idOf = (input: object) => receive(source, signed(name, { type, ...input })).events[0].id;
    const payload = { merchantReference: note, timestamp: 1 };
    const retryAt = name === 'meta' ? NOW : NOW - 60_000;
    expect(idOf({ payload, id: 'a', timestamp: retryAt })).toBe(idOf({ payload, id: 'a' }));
    expect(idOf({ payload: { ...payload, timestamp: 2 }, id: 'b' })).not.toBe(idOf({ payload, id: 'a' }));
  });

  it('has its default window', () => {
    const reasonAt = (seconds: number) => receive(source, request, NOW + seconds * 1000).reason;
    if (!window) return expect(reasonAt(400 * 86_400)).toBeUndefined();
    expect([window, -window, window + 1, -window - 1].map(reasonAt)).toEqual([
      undefined,
      undefined,
      'stale-timestamp',
      'stale-timestamp',
    ]);
  });

  it('refuses a signature header that is empty, short, long, garbled or repeated', () => {
    expect(signatureHeaders).toHaveLength(['adyen', 'alipay', 'feishu-token'].includes(name) ? 0 : 1);
    for (const header of signatureHeaders) {
      const good = request.headers[header]!;
      // A repeated Standard Webhooks header is a list like any other.
      const repeated = header === 'webhook-signature' ? [] : [`${good}, ${good}`, `${good}, x`];
      for (const bad of [
        undefined,
        '',
        good.slice(0, -2),
        `${good}00`,
        `${good}!`,
        `${good.slice(0, -4)}zzzz`,
        ...repeated,
      ]) {
        expect([bad, receive(source, withHeaders(request, { [header]: bad })).status]).toEqual([bad, 401]);
      }
    }
  });

  if (!unsigned) {
    it('refuses a changed signed byte', () => {
      const original = receive(source, request).events;
      fc.assert(
        fc.property(fc.nat(request.body.length - 1), fc.integer({ min: 1, max: 255 }), (at, mask) => {
          const body = Buffer.from(request.body);
          body[at]! ^= mask;
          const result = receive(source, { ...request, body });
          // Where fields are signed, a change may pass only if it alters none of them.
          if (!signsFields || !result.events) return expect(result.status).toBe(401);
          expect(result.events).toMatchObject([{ id: original[0].id, type, payload: { merchantReference: note } }]);
        }),
        seeded(60),
      );
    });
  }

  if (window && name !== 'linear') {
    it('refuses a changed timestamp', () => {
      const moved = Object.entries(request.headers).map(([header, value]) => [
        header,
        value!.replace('1798884000', '1798884001'),
      ]);
      expect(receive(source, { ...request, headers: Object.fromEntries(moved) }).reason).toBe('signature-mismatch');
    });
  }

  it('meets any header or body with a 4xx at worst', () => {
    const header = fc.constantFrom(...Object.keys(request.headers), 'webhook-challenge', 'hmacsignature');
    fc.assert(
      fc.property(
        oddBody,
        oddContentType,
        header,
        fc.option(oddHeader, { nil: undefined }),
        (body, contentType, changed, value) => {
          const typed = { 'content-type': contentType };
          const requests = [withHeaders(request, { [changed]: value }), withHeaders({ ...request, body }, typed)];
          if (signsAnyBytes(name, contentType)) {
            requests.push(signed(name, { payload: body, headers: typed }));
          }
          for (const odd of requests) {
            const result = receive(source, odd);
            if (result instanceof WebhookRejection) expect([400, 401]).toContain(result.status);
            else expect(result.events ?? result.handshake).toBeDefined();
          }
        },
      ),
      seeded(40),
    );
  });

  it('binds without keys, and then names the missing one', () => {
    const scheme = bindScheme({ scheme: source.scheme }, 'sources.x');
    expect(() => scheme.verifier({})).toThrow(/^sources\.x\.\w+ is missing/);
    expect(['scheme', 'publicUrl', ...scheme.optionNames]).toEqual(expect.arrayContaining(Object.keys(source)));
  });
});

describe('options', () => {
  const start = (source: any) => () => bindScheme(source, 'sources.x').verifier(source);

  it.each([
    [{ scheme: 'strpe' }, /sources\.x\.scheme "strpe" is unknown: use one of adyen, .*stripe/],
    [{ scheme: 'constructor' }, /is unknown/],
    [{ scheme: { name: 'x' } }, /needs a name and a verify method/],
    [{ scheme: 'stripe', secret: '' }, /sources\.x\.secret is empty/],
    [{ scheme: 'stripe', secret: '\n' }, /sources\.x\.secret is empty/],
    [{ scheme: 'stripe', secret: [] }, /empty list/],
    [{ scheme: 'stripe', secret: ['hush', undefined] }, /sources\.x\.secret\[1\] is missing/],
    [{ scheme: 'stripe', secret: 5 }, /must be a string/],
    [{ scheme: 'standard-webhooks', secret: 'whsec_hush!' }, /sources\.x\.secret cannot be used: .*base64/],
    [{ scheme: 'standard-webhooks', secret: 'whsec_' }, /base64/],
    [{ scheme: 'adyen', secret: 'hush' }, /hex/],
    [{ scheme: 'discord', publicKey: 'hush' }, /not an Ed25519 public key/],
    [{ scheme: 'sendgrid', publicKey: rsa.publicKey }, /not an ECDSA public key/],
    [{ scheme: 'square', secret: 'hush' }, /sources\.x\.url is missing/],
    [{ ...sourceOf('wechat-pay'), apiV3Key: 'hush' }, /32 characters/],
    [{ ...sourceOf('wechat-pay'), serial: undefined }, /sources\.x\.serial is missing/],
    [{ ...sourceOf('alipay'), appId: undefined }, /sources\.x\.appId is missing/],
    [{ scheme: 'hmac', algorithm: 'md5' }, /algorithm must be one of sha256/],
    [{ scheme: 'hmac', header: 'a b' }, /header name/],
  ])('refuses bad options (%#) without showing a secret', (source, message) => {
    expect(start(source)).toThrow(message);
    expect(start(source)).not.toThrow(/hush/);
  });

  it('drops a trailing line break from a secret, and nothing else', () => {
    const request = signed('github');
    expect(receive({ scheme: 'github', secret: ['other', `${secret}\r\n`] }, request).events).toHaveLength(1);
    expect(receive({ scheme: 'github', secret: `${secret} ` }, request).status).toBe(401);
  });

  it('takes a PEM key that was saved on one line', () => {
    const source = { ...sourceOf('alipay'), publicKey: rsa.publicKey.replaceAll('\n', '\\n') };
    expect(receive(source, signed('alipay')).events).toHaveLength(1);
  });
});

describe("an app's own scheme", () => {
  const mac = (key: string, time: string, body: Buffer) =>
    createHmac('sha256', key).update(`${time}:`).update(body).digest('hex');
  const acme: WebhookScheme = {
    name: 'acme',
    signedAt: (request) => Number(request.header('Acme-Time')) * 1000,
    verify: (request, secrets) =>
      secrets.some((key) =>
        safeEqual(request.header('acme-signature'), mac(key, request.header('acme-time'), request.body)),
      ),
    read: ({ payload }) => ({ id: textAt(payload, 'meta.id'), type: textAt(payload, 'kind'), payload }),
    sign({ body }, settings, { timestampMs }) {
      const time = String(Math.floor(timestampMs / 1000));
      return { headers: { 'acme-time': time, 'acme-signature': mac(settings.first('secret'), time, body) } };
    },
  };
  const { headers, body } = signWebhook(
    { scheme: acme, secret },
    { payload: { meta: { id: 7 }, kind: 'k' }, timestamp: NOW / 1000 },
  );
  const request = { method: 'POST', url: '/', headers, body: Buffer.from(body) };
  const receiveWith = (changes: object, nowMs = NOW) =>
    receive({ scheme: { ...acme, ...changes }, secret }, request, nowMs);
  const fail = () => {
    throw new Error(`no use for ${secret}`);
  };

  it('gets a window and an acknowledgement without asking', () => {
    expect(receiveWith({})).toMatchObject({
      events: [{ id: '7', type: 'k', wholeBody: true }],
      acknowledgement: { status: 200 },
    });
    expect(receiveWith({}, NOW + 412_000).message).toMatch(/412 s in the past, and the tolerance is 300 s/);
  });

  it.each([
    ['a throw in verify', { verify: fail }, 401],
    ['a throw in read', { read: fail }, 400],
    [
      'a 5xx rejection',
      {
        read: () => {
          throw new WebhookRejection('unavailable', 'x');
        },
      },
      400,
    ],
    ['a read that gives nothing', { read: () => undefined }, 400],
    ['an async verify', { verify: async () => fail() }, 401],
    ['an async handshake', { unsignedHandshake: { isPossible: () => true, answer: async () => fail() } }, 401],
    ['a verify that is only truthy', { verify: () => 'yes' }, 401],
    ['a time that is no number', { signedAt: () => NaN }, 401],
    ['a time that is absent', { signedAt: () => undefined }, 401],
  ])('refuses after %s', (_, changes, status) => {
    expect(receiveWith(changes)).toMatchObject({ status, message: expect.not.stringContaining(secret) });
  });
});

describe('parseBody', () => {
  const parse = (body: string | Buffer, type?: string) =>
    parseBody({ headers: { 'content-type': type }, body: Buffer.from(body) }) as any;
  const FORM = 'application/x-www-form-urlencoded';

  it.each([
    undefined,
    'text/plain',
    'application/vnd.api+json',
    'Application/JSON; charset=UTF8',
    'application/json;charset="utf-8"',
    FORM,
  ])('reads JSON sent as %s, with or without a BOM', (type) => {
    for (const start of ['', '\ufeff', '\r\n ']) expect(parse(`${start}{"a":"🎉+%41"}`, type)).toEqual({ a: '🎉+%41' });
  });

  it('follows the charset', () => {
    expect(parse(Buffer.from('{"a":"é"}', 'latin1'), 'application/json; charset=ISO-8859-1')).toEqual({ a: 'é' });
    expect(parse(Buffer.from('\ufeff{"a":"東"}', 'utf16le'), 'application/json; charset=utf-16')).toEqual({ a: '東' });
    expect(parse(Buffer.from('7b2261223a22d65c227d', 'hex'), 'application/json; charset=GBK')).toEqual({ a: '謀' });
    expect(parse('a=%u0041%2%41+%zz%', FORM)).toEqual({ a: '%u0041%2A %zz%' });
    expect(parse(Buffer.from('{"a":"山田"}', 'utf16le'), 'application/json; charset=utf-16le')).toEqual({ a: '山田' });
    expect(parse('a=%D6%D0', `${FORM}; charset=GBK`)).toEqual({ a: '中' });
    expect(parse('{"a":"é"}', 'application/json; charset=utf8mb4')).toEqual({ a: 'é' });
    expect(() => parse(Buffer.from('"é"', 'latin1'), 'application/json; charset=x')).toThrow(/charset "x" is unknown/);
  });

  it('reads forms as URLSearchParams does', () => {
    expect(parse('\ufeffa=1&a=2&b&c=%zz+%26=&d=%EF%BB%BFx', FORM)).toEqual({
      a: ['1', '2'],
      b: '',
      c: '%zz &=',
      d: '\ufeffx',
    });
    fc.assert(
      fc.property(fc.dictionary(fc.string({ unit: 'grapheme' }), fc.string({ unit: 'grapheme' })), (fields) => {
        expect(parse(new URLSearchParams(fields).toString(), FORM)).toEqual(fields);
      }),
      seeded(50),
    );
    expect(() => parse('a&'.repeat(10_001), FORM)).toThrow(/more than 10000 fields/);
  });

  it('gives other bodies as text, and refuses broken JSON', () => {
    expect(parse('<order id="1"/>', 'application/xml')).toBe('<order id="1"/>');
    expect(parse('[info] done', 'text/plain')).toBe('[info] done');
    for (const type of ['application/json', FORM, undefined])
      expect(() => parse('{"card":"4242', type)).toThrow(/^The body is not valid JSON\.$/);
    expect(() => parse('{12345678901234567890:1}')).toThrow(/not valid JSON/);
    expect(() => parse('[012345678901234567890]')).toThrow(/not valid JSON/);
  });

  it('keeps the digits of integers past 2^53, and of nothing else', () => {
    const text = String.raw`[9007199254740991,9007199254740992,9007199254740993,-9007199254740993,0.12345678901234567890,12345678901234567e2,"\\",12345678901234567890,"\" 12345678901234567890"]`;
    expect(parse(text)).toEqual([
      9007199254740991,
      '9007199254740992',
      '9007199254740993',
      '-9007199254740993',
      Number('0.12345678901234567890'),
      Number('12345678901234567e2'),
      '\\',
      '12345678901234567890',
      '" 12345678901234567890',
    ]);
  });

  it('agrees with JSON.parse otherwise', () => {
    const digitsOf = (_: string, value: unknown) =>
      typeof value === 'number' && !Number.isSafeInteger(value) && /^-?\d+$/.test(String(value))
        ? String(value)
        : value;
    fc.assert(
      fc.property(fc.json(), (text) => expect(parse(text, 'application/json')).toEqual(JSON.parse(text, digitsOf))),
      seeded(300),
    );
  });

  it('keeps __proto__ as a plain key', () => {
    for (const payload of [parse('{"__proto__":{"admin":true}}'), parse('__proto__=a&__proto__=b', FORM)]) {
      expect(Object.keys(payload)).toEqual(['__proto__']);
      expect([payload.admin, payload.length]).toEqual([undefined, undefined]);
    }
  });

  it('takes 256 levels and no more, whatever strings hold', () => {
    const nested = (depth: number) => `${'['.repeat(depth)}"${'['.repeat(300)}"${']'.repeat(depth)}`;
    expect(parse(nested(256)).flat(256)).toHaveLength(1);
    expect(() => parse(nested(257), 'text/plain')).toThrow(/more than 256 levels/);
  });
});

describe('a signed body under another content type', () => {
  const inUtf16 = (text: string) => [...text].map((letter) => `${letter}%00`).join('');
  const fields = (spell = (text: string) => text) => `&${spell('id')}=${spell('forged')}&`;

  it.each([
    ['a UTF-16 form', JSON.stringify({ id: 'real', name: fields(inUtf16) }), 'x-www-form-urlencoded; charset=utf-16le'],
    ['a form, past its BOM', `\ufeff{"id":"real","name":"${fields()}"}`, 'x-www-form-urlencoded; charset=latin1'],
    ['GBK', JSON.stringify({ id: 'real', a: { b: '中"},', id: 'forged' } }), 'json; charset=gbk'],
  ])('is not read as %s', (_, text, type) => {
    const body = Buffer.from(text);
    expect(parseBody({ headers: {}, body })).toMatchObject({ id: 'real' });
    expect(() => parseBody({ headers: { 'content-type': `application/${type}` }, body })).toThrow(/another charset/);
  });
});
