import { type WebhookScheme, bindScheme } from '../../src/schemes/index.js';
import { useSchemesApp } from './rig.js';
import { NOW, SAMPLES, receive, secret, signed, sourceOf, whsec } from './samples.js';

const NO_WINDOW = { nowMs: NOW, toleranceMs: false } as const;
const REQUEST = { method: 'POST', url: '/', headers: {}, body: Buffer.from('{}') };
const secretsOf = (source: any, request = REQUEST) =>
  [...bindScheme(source, 'x').verifier(source).verify(request, NO_WINDOW).secrets].sort();
const own = (members: Partial<WebhookScheme<any>>) => ({ name: 'own', verify: () => true, ...members });

describe("a source's secrets", () => {
  const SECRETS = [secret, whsec, 'word', sourceOf('adyen').secret, sourceOf('wechat-pay').apiV3Key];

  it.each(Object.keys(SAMPLES))('of %s are its secret options, and no public one', (name) => {
    const source = sourceOf(name);
    const expected = Object.values(source).filter((value) => SECRETS.includes(value));
    expect(secretsOf(source, signed(name))).toEqual(expected.sort());
  });

  it('hold every entry of a list, without its line break, and also as a header spells it', () => {
    expect(secretsOf({ scheme: own({}), secret: ['old\n', 'né'] })).toEqual(['nÃ©', 'né', 'old']);
  });

  it("are found among an own scheme's options by their names", () => {
    const options = {
      passphrase: 'a',
      keysById: { k1: 'b' },
      secrets: { k1: 'c' },
      credential: 'd',
      keyId: 'k1',
      tokenHeader: 'x-pin',
      publicKey: 'p',
      account: 'acme',
    };
    const scheme = own({ optionNames: Object.keys(options), keys: () => ({}) });
    expect(secretsOf({ scheme, ...options })).toEqual(['a', 'b', 'c', 'd']);
  });

  it('include keys that are plain text, whatever their option is called', () => {
    const scheme = own({ optionNames: ['pin'], keys: (settings) => settings.list('pin') });
    expect(secretsOf({ scheme, pin: '4711' })).toEqual(['4711']);
  });

  it.each(['verify', 'read'])('stay out of the message when %s throws, whatever shape the keys have', (method) => {
    const scheme = own({
      keys: (settings) => ({ current: settings.first('secret') }),
      [method]: (_: unknown, keys: any) => {
        throw new Error(`Cannot use ${keys.current}`);
      },
    });
    expect(receive({ scheme, secret }, REQUEST).message).toBe('The own scheme failed: Cannot use [secret]');
  });
});

describe("a provider's credential that the source was not given", () => {
  const { sign, post, run } = useSchemesApp({ encrypted: { scheme: 'feishu', encryptKey: secret } });

  it.each([
    ['2.0', { header: { event_id: 'e1', token: 'hush' }, event: { token: 'card' } }],
    ['1.0', { uuid: 'e1', token: 'hush', event: { token: 'card' } }],
  ])("is removed from Feishu's schema %s, and a card's own token is not", async (_, payload) => {
    const events = await run('encrypted', { payload });
    expect(events).toMatchObject([{ id: 'e1', payload: { event: { token: 'card' } } }]);
    expect(JSON.stringify(events)).not.toContain('hush');
  });

  it("is removed from Meta's query", async () => {
    const url = '/meta?hub.verify_token=hush&app=1';
    const { events } = await post('meta', { ...sign('meta', { type: 'feed' }), url });
    expect(events.map(({ query }) => query)).toEqual([{ app: '1' }]);
  });
});
