import { Exclude, Expose, instanceToPlain, Transform, Type } from 'class-transformer';
import { build } from 'esbuild';
import { execFileSync } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { FakeWebhookDispatcher } from 'nestjs-hookline/testing';
import { Rig, type Instance } from './rig.js';

class Money {
  readonly digits = [12, 50];
  toJSON() {
    return this.digits.join('.');
  }
}

class Card {
  last4 = '4242';
  @Exclude() number = 'hunter2';
}

class Person {
  @Exclude() passwordHash = 'hunter2';
}

class User extends Person {
  id = 1;
  #nickname = 'Al';
  @Expose({ name: 'created_at' }) createdAt = new Date(0);
  @Expose({ groups: ['admin'] }) notes = 'hunter2';
  @Transform(({ value }) => value.digits[0]) wholeBalance = new Money();
  @Transform(({ value }) => [...value]) roles = new Set(['owner']);
  @Type(() => Card) jsonColumn = [{ last4: '1111', number: 'hunter2' }];
  cards = [new Card()];
  avatar = Buffer.from([1, 2]);
  @Exclude() self = this;

  @Expose() get nickname() {
    return this.#nickname;
  }
}

@Exclude()
class Sparse {
  @Expose() id = 1;
  token = 'hunter2';
}

const CARD = { last4: '4242' };
const USER = JSON.parse(JSON.stringify(instanceToPlain(new User())));
const withFields = (fields: object) => Object.assign(new Person(), fields);

const rig = new Rig();
let app: Instance;

beforeAll(async () => {
  await rig.open();
  app = await rig.start({
    outbound: { profiles: { wrapped: { body: () => ({ data: new Card() }), headers: () => ({}) } } },
  });
});
afterAll(() => rig.close());

describe('class instances', () => {
  class Spreading extends Person {
    @Transform(({ value }) => value / 100) total = 500;
    internal = 'hunter2';
    toJSON() {
      return { ...this, internal: undefined, kind: 'order', card: new Card() };
    }
  }
  class Delegating extends Person {
    @Transform(({ value }) => value / 100) total = 500;
    toJSON() {
      return instanceToPlain(this);
    }
  }
  class Renaming {
    @Expose({ name: 'created_at' }) createdAt = 5;
    toJSON() {
      return { ...this };
    }
  }
  class WithGetters {
    @Exclude() get token() {
      return 'hunter2';
    }
    get label() {
      return 'a';
    }
    toJSON() {
      return { token: this.token, label: this.label };
    }
  }
  class Narrowing {
    @Type(() => Card) byId = { last4: '4242', holder: 'hunter2' };
    @Type(() => Card) inPart = { last4: '4242', holder: 'hunter2' };
    @Type(() => Card) whole = { last4: '4242', number: 'hunter2' };
    @Transform(() => '***') pin = ' hunter2';
    toJSON() {
      return { byId: this.byId.last4, inPart: { last4: this.inPart.last4 }, whole: this.whole, pin: this.pin.trim() };
    }
  }
  class Euros extends Money {}
  /** Built as in decimal.js, whose prototype does not name its class. */
  function Decimal() {}
  Decimal.prototype = { toJSON: () => '1.5' };
  class Priced {
    @Type(() => Money) price = new Euros();
    @Type(() => Decimal) rates = [Object.assign(Object.create(Decimal.prototype), { digits: [1, 5] })];
  }
  class Tagged extends Card {
    readonly [Symbol.toStringTag] = 'Tagged';
  }
  const oddKeys = '{"constructor":"Acme Ltd","__proto__":{"a":1},"toJSON":"text","then":1}';
  const shared = { n: 1 };

  it.each<[string, unknown, unknown]>([
    ['an entity', new User(), USER],
    ['one within plain data', { users: [{ user: new User() }] }, { users: [{ user: USER }] }],
    ['one that exposes only what it names', [new Sparse()], [{ id: 1 }]],
    ['one from a toJSON', { toJSON: () => new Card() }, CARD],
    ['toJSON beside decorators', new Spreading(), { total: 5, kind: 'order', card: CARD }],
    ['toJSON that applies the decorators itself', new Delegating(), { total: 5 }],
    ['toJSON beside a renamed field', new Renaming(), { created_at: 5 }],
    ['toJSON beside a hidden getter', new WithGetters(), { label: 'a' }],
    ['toJSON that gives less than @Type()', new Narrowing(), { byId: '4242', inPart: CARD, whole: CARD, pin: '***' }],
    ['decimals under @Type()', new Priced(), { price: '12.50', rates: ['1.5'] }],
    ['one with a tag of its own', new Tagged(), CARD],
    [
      'values with a toJSON',
      withFields({ price: new Money(), link: new URL('https://a.test') }),
      { price: '12.50', link: 'https://a.test/' },
    ],
    ['odd keys in a JSON column', withFields({ meta: JSON.parse(oddKeys) }), { meta: JSON.parse(oddKeys) }],
    [
      'odd keys beside an entity',
      Object.assign(JSON.parse(oddKeys), { card: new Card() }),
      Object.assign(JSON.parse(oddKeys), { card: CARD }),
    ],
    ['a field named constructor', withFields({ constructor: 'Acme Ltd' }), { constructor: 'Acme Ltd' }],
    ['a method in a field', withFields({ id: 1, reveal: () => 'hunter2' }), { id: 1 }],
    ['unset and repeated values', { unset: undefined, twice: [shared, shared] }, { twice: [shared, shared] }],
  ])('reach the endpoint and the fake as their decorators say: %s', async (_, data, expected) => {
    const acme = await app.customer();
    const fake = new FakeWebhookDispatcher();
    await Promise.all([acme.emit(data), acme.emitMany([data]), fake.emit('a', data)]);
    const requests = await acme.received(2);
    const texts = [...acme.data, fake.emitted[0]!.data].map((each) => JSON.stringify(each));
    expect(texts).toEqual(Array(3).fill(JSON.stringify(expected)));
    expect(requests[0]!.body.toString()).not.toContain('hunter2');
  });

  it("leave the caller's data as it was", async () => {
    const data = { cards: [new Card()] };
    await app.dispatcher.emit('a', data);
    expect(data).toStrictEqual({ cards: [new Card()] });
  });

  it("are serialised the same way in a profile's body", async () => {
    const acme = await app.customer(undefined, { profile: 'wrapped' });
    await acme.emit();
    expect((await acme.received(1))[0]!.data).toEqual(CARD);
  });

  it("keep their secrets in a bundle that holds class-transformer's other build", async () => {
    const root = fileURLToPath(new URL('../..', import.meta.url));
    const contents = `
      import { Exclude } from 'class-transformer';
      import { toJson } from './src/common/serialisation/to-json.ts';
      class User { id = 1; hash = 'hunter2' }
      Exclude()(User.prototype, 'hash');
      console.log(toJson([new User()], '', ''));`;
    const { outputFiles } = await build({
      stdin: { contents, resolveDir: root },
      bundle: true,
      write: false,
      platform: 'node',
      mainFields: ['module', 'main'],
    });
    expect(execFileSync(process.execPath, { input: outputFiles[0]!.text }).toString()).toBe('[{"id":1}]\n');
  });
});

class Query {
  table = 'users';
  then() {}
}

const circular = withFields({ orders: [{}] }) as any;
circular.orders[0].buyer = circular;

it.each<[string, unknown]>([
  ['data is a Set', new Set([1])],
  ['data.a[1].tags is a Set', { a: [0, { tags: new Set() }] }],
  ['data["by id"] is a Map', { 'by id': new Map([[1, 2]]) }],
  ['data.roles is a Set', withFields({ roles: new Set([1]) })],
  ['data is NaN', NaN],
  ['data.total is -Infinity', { total: -Infinity }],
  ['data.total is NaN', { total: { toJSON: () => NaN } }],
  ['data.at is an invalid Date', { at: new Date('never') }],
  ['data[1] is undefined', [1, undefined]],
  ['data.id is a BigInt', { id: 1n }],
  ['data.load is a Function', { load: () => 1 }],
  ['data.kind is a Symbol', { kind: Symbol() }],
  ['data.user is a Promise', { user: Promise.resolve() }],
  ['data.users is a Promise', { users: new Query() }],
  ['data.bytes is a Uint8Array', { bytes: new Uint8Array(1) }],
  ['data.error is an Error', { error: new TypeError('lost') }],
  ['data.pattern is a RegExp', { pattern: /a/ }],
  ['data.bytes is an ArrayBuffer', { bytes: new ArrayBuffer(1) }],
  ['data.query is a URLSearchParams', { query: new URLSearchParams('a=1') }],
  ['data.orders[0].buyer is a circular reference', circular],
])('refuses what JSON would lose: %s', async (cause, data) => {
  for (const dispatcher of [app.dispatcher, new FakeWebhookDispatcher()]) {
    await expect(dispatcher.emit('a', data)).rejects.toMatchObject({
      name: 'WebhookInputError',
      message: expect.stringContaining(`: ${cause}.`),
    });
  }
});
