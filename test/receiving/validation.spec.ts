import { createRequire } from 'node:module';
import { Body, Controller, Query } from '@nestjs/common';
import { Type } from 'class-transformer';
import { IsString, ValidateNested } from 'class-validator';
import { WebhookHandler, WebhookPayload } from 'nestjs-hookline';
import { event, HMAC, useApps, type Rig } from './rig.js';

const apps = useApps();
const hasSchemaOption = parseInt(createRequire(import.meta.url)('@nestjs/common/package.json').version) >= 12;

class LineDto {
  @IsString() sku!: string;
}

class OrderDto {
  @IsString() id!: string;
  @ValidateNested() @Type(() => LineDto) lines?: LineDto[];
  @Type(() => String) labels?: Map<string, string> = undefined;
}

class QueryDto {
  @IsString() order!: string;
}

const amountSchema = {
  '~standard': {
    version: 1 as const,
    vendor: 'test',
    validate: async (value: any) =>
      typeof value?.amount === 'string'
        ? { value: { cents: Number(value.amount) * 100 } }
        : { issues: [{ message: 'Expected a string', path: [{ key: 'amount' }] }] },
  },
};

class AmountDto {
  static schema = amountSchema;
}

let got: any[];
beforeEach(() => void (got = []));

@Controller('hooks')
class Hooks {
  @WebhookHandler('dto') dto(@WebhookPayload() order: OrderDto) {
    got.push(order);
  }
  @WebhookHandler('schema') schema(@(hasSchemaOption ? Body({ schema: amountSchema }) : Body()) amount: unknown) {
    got.push(amount);
  }
  @WebhookHandler('schema-class') schemaClass(@Body() amount: AmountDto) {
    got.push(amount);
  }
  @WebhookHandler('query') query(@Query() query: QueryDto) {
    got.push(query);
  }
}

let rig: Rig;
apps.shared(
  () => ({ controllers: [Hooks], webhooks: { sources: { shop: HMAC } } }),
  (started) => (rig = started),
);

describe('a DTO', () => {
  it.each(['constructor', '__proto__', 'toString', 'hasOwnProperty', 'valueOf', '\0constructor'])(
    'gets data under the key %j',
    async (key) => {
      const odd = (value: unknown) => JSON.parse(`{${JSON.stringify(key)}:${JSON.stringify(value)}}`);
      const fields = { metadata: odd('Acme Ltd'), deep: [odd(odd(null))], lines: [{ sku: 'a', ...odd('x') }] };
      await rig.deliver('/hooks', event('dto', { ...fields, labels: odd('label') }));

      const [{ metadata, deep, lines, labels }] = got;
      expect(JSON.stringify({ metadata, deep, lines })).toBe(JSON.stringify(fields));
      expect([...labels]).toEqual([[key, 'label']]);
      expect(got[0] instanceof OrderDto && lines[0] instanceof LineDto).toBe(true);
    },
  );

  it('is still validated beside such a key', async () => {
    const payload = event('dto', { constructor: 'x', lines: [{ sku: 7, constructor: 'y' }] });
    expect((await rig.deliver('/hooks', payload, 'failed')).lastError).toMatch(/lines\.0\.sku must be a string/);
  });

  it('validates the query too', async () => {
    await rig.deliver('/hooks?order=7', event('query'));
    expect((await rig.deliver('/hooks', event('query'), 'failed')).lastError).toMatch(/order must be a string/);
    expect(got).toEqual([{ order: '7' }]);
  });
});

it.each(hasSchemaOption ? ['schema', 'schema-class'] : ['schema-class'])(
  'a Standard Schema validates: %s',
  async (type) => {
    await rig.deliver('/hooks', event(type, { amount: '49' }));
    const invalid = await rig.deliver('/hooks', event(type, { amount: true }), 'failed');
    expect(invalid).toMatchObject({ attemptCount: 1, lastError: 'The payload is invalid: amount: Expected a string' });
    expect(got).toEqual([{ cents: 4900 }]);
  },
);
