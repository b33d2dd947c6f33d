import { build } from 'esbuild';
import { spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, open, rm } from 'node:fs/promises';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { devNull, tmpdir } from 'node:os';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { Webhook } from 'standardwebhooks';
import { SCHEME_NAMES } from '../../src/schemes/index.js';
import { hookline, listen } from './terminal.js';

const TARGET = 'http://localhost:3000/hook';
const secret = `whsec_${Buffer.alloc(24, 1).toString('base64')}`;
const stripe = { HOOKLINE_SCHEME: 'stripe', HOOKLINE_SECRET: secret };
const payload = '{"id":"evt_1","type":"invoice.paid","note":"Zoë","n":12345678901234567890}';

const capture = async (env: Record<string, string>, stdin = payload, ...flags: string[]) =>
  (await hookline(['send', '-', '--url', TARGET, '--dry-run', ...flags], { env, stdin })).stdout;
const verify = (stdin: string | Buffer, env: Record<string, string> = stripe, ...flags: string[]) =>
  hookline(['verify', '-', ...flags], { env, stdin });

describe('usage', () => {
  it.each(['send', 'verify', 'listen', 'keygen', 'migrate', 'sql', 'reencrypt'])('%s has help', async (name) => {
    expect(await hookline([name, '--help'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining(`Usage: hookline ${name}`),
    });
    expect((await hookline(['--help'])).stdout).toContain(`  ${name} `);
  });

  it.each([
    [[], /Usage/],
    [['toString'], /no command toString/],
    [['send', '--nope'], /Unknown option '--nope'/],
    [['send', '-', 'hush'], /too many arguments/],
    [['send', '-', '--url', 'localhost:3000'], /--url must be an address/],
    [['send', '/no/such.json', '--url', TARGET], /Cannot read \/no\/such.json/],
    [['send', '-', '--url', TARGET, '--scheme', 'stripe'], /--secret \(or HOOKLINE_SECRET\) is missing/],
    [
      ['send', '-', '--url', TARGET, '--secret', 'hush'],
      /--scheme \(or HOOKLINE_SCHEME\) is missing: use one of adyen/,
    ],
    [['verify', '-', '--scheme', 'stripe', '--secret', 'hush'], /does not start with a line such as "POST/],
    [['verify', '-', '--scheme', 'stripe', '--at', '01/02/2027'], /--at must be/],
    [['listen', '--secret', 'hush!'], /--secret .* base64/],
    [['keygen', 'dsa'], /must be one of/],
    [['send', '-', '--url', TARGET, '--scheme', 'discord'], /give one as --private-key/],
    [['send', '-', '--url', TARGET, '--scheme', 'twilio', '--public-url', 'example.com'], /--public-url .* must be/],
    [['send', '-', '--url', TARGET, '--scheme', 'github', '--secret', 'hush', '--id', 'a\r\nx: y'], /on one line/],
    [['migrate', '--database-url', 'sqlite:'], /names no file/],
  ])('%j exits with 2', async (args, message) => {
    const { code, stderr } = await hookline(args, { stdin: '{}' });
    expect([code, stderr]).toEqual([2, expect.stringMatching(message)]);
    expect(stderr).not.toContain('hush');
  });
});

describe('keygen', () => {
  it('makes a new encryption key or secret each time', async () => {
    const [first, second] = [await hookline(['keygen']), await hookline(['keygen'])];
    expect(Buffer.from(first.stdout, 'base64')).toHaveLength(32);
    expect(first.stdout).not.toBe(second.stdout);
    expect((await hookline(['keygen', 'secret'])).stdout).toMatch(/^whsec_[\w+/]{43}=\n$/);
  });

  it('fails when the key cannot be written', async () => {
    const folder = await mkdtemp(join(tmpdir(), 'hookline-main-'));
    const outfile = join(folder, 'main.cjs');
    await build({ entryPoints: ['src/cli/main.ts'], outfile, bundle: true, platform: 'node', packages: 'external' });
    const readOnly = await open(outfile);
    const { status, stderr } = spawnSync(process.execPath, [outfile, 'keygen'], {
      stdio: ['ignore', readOnly.fd, 'pipe'],
    });
    await readOnly.close();
    await rm(folder, { recursive: true });
    expect([status, String(stderr)]).toEqual([1, expect.stringContaining('Cannot write the output')]);
  });
});

describe('send and verify', () => {
  const pairs: Record<string, Record<string, string>> = {};
  const KINDS: Record<string, string> = { discord: 'ed25519', sendgrid: 'ecdsa', alipay: 'rsa', 'wechat-pay': 'rsa' };

  beforeAll(async () => {
    for (const kind of new Set(Object.values(KINDS))) {
      const lines = (await hookline(['keygen', kind])).stdout.matchAll(/^(\w+)=(.*)$/gm);
      pairs[kind] = Object.fromEntries([...lines].map(([, name, value]) => [name, value]));
    }
  });

  it.each(SCHEME_NAMES)('agree on %s', async (scheme) => {
    const env = {
      HOOKLINE_SCHEME: scheme,
      HOOKLINE_SECRET: 'abcd'.repeat(8),
      HOOKLINE_SIGNING_TOKEN: secret,
      HOOKLINE_ENCRYPT_KEY: 'e',
      HOOKLINE_API_V3_KEY: 'k'.repeat(32),
      HOOKLINE_SERIAL: 'S1',
      HOOKLINE_APP_ID: '1',
      HOOKLINE_PUBLIC_URL: 'https://hooks.example.com/edge',
      ...pairs[KINDS[scheme] ?? ''],
    };
    const request = await capture(env, '{"a":"b"}', '--id', 'e1', '--type', 'thing.done');
    expect(await verify(request, env)).toMatchObject({
      code: 0,
      stdout: expect.stringMatching(/Event \S+, type thing\.done\n$/),
    });
  });

  it.each(['Grüße-à', '密码'])('carry the token and id %s as UTF-8', async (text) => {
    const gitlab = { HOOKLINE_SCHEME: 'gitlab', HOOKLINE_TOKEN: text };
    const request = await capture(gitlab, '{}', '--id', text, '--type', 'push');
    expect(request).toContain(`x-gitlab-token: ${text}\r\n`);
    expect(await verify(request, gitlab)).toMatchObject({ code: 0, stdout: expect.stringContaining(`Event ${text},`) });
  });

  it("agree on an empty file, and show an event's scope", async () => {
    const github = { ...stripe, HOOKLINE_SCHEME: 'github' };
    const request = await capture(github, '', '--id', 'd1', '-H', 'X-GitHub-Hook-ID: 7');
    expect((await verify(request, github)).stdout).toContain('Event d1, type ping, scope 7\n');
  });

  it("sends a file's bytes unchanged", async () => {
    expect((await capture(stripe, `\ufeff${payload}\r\n`)).split('\r\n\r\n')[1]).toBe(`\ufeff${payload}\r\n`);
  });

  it.each(['%s', '%s\n', '%s\r\n', '\ufeff%s\r\n\r\n'])('sends a form that was saved as %j', async (saved) => {
    const twilio = { ...stripe, HOOKLINE_SCHEME: 'twilio' };
    const form = 'MessageSid=SM1&MessageStatus=sent';
    const request = await capture(twilio, saved.replace('%s', form));
    expect(request).toContain('content-type: application/x-www-form-urlencoded\r\n');
    expect(request.split('\r\n\r\n')[1]).toBe(form);
    expect((await verify(request, twilio)).code).toBe(0);
  });

  it('refuses an id or type that has no place in a file that is sent as it is', async () => {
    const send = (scheme: string, ...flags: string[]) =>
      hookline(
        [
          'send',
          '-',
          '--url',
          TARGET,
          '--dry-run',
          '--scheme',
          scheme,
          '-H',
          'content-type: application/json',
          ...flags,
        ],
        {
          env: stripe,
          stdin: payload,
        },
      );
    for (const flag of ['--id', '--type'])
      expect(await send('stripe', flag, 'other')).toMatchObject({
        code: 2,
        stderr: expect.stringContaining(`${flag} cannot`),
      });
    expect((await send('stripe', '--id', 'evt_1')).code).toBe(0);
    expect((await send('github', '--id', 'other')).stdout).toContain('x-github-delivery: other');
  });

  it('reads a key file with a byte order mark and line break, and refuses one that is not UTF-8', async () => {
    const header = /stripe-signature.*/.exec(await capture(stripe, '', '-H', 'content-type: text/plain'))![0];
    const check = (stdin: Buffer) =>
      hookline(
        [
          'verify',
          '--body',
          devNull,
          '-H',
          header,
          '-H',
          'content-type: text/plain',
          '--scheme',
          'stripe',
          '--secret-file',
          '-',
        ],
        { stdin },
      );
    expect((await check(Buffer.from(`\ufeff${secret}\r\n`))).code).toBe(0);
    expect(await check(Buffer.from(`\ufeff${secret}\r\n`, 'utf16le'))).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('not UTF-8'),
    });
  });

  it("keeps an event's id and type on their line", async () => {
    const request = await capture(stripe, JSON.stringify({ id: 'a\nVerified', type: 'b\n' }));
    expect((await verify(request)).stdout).toBe('Verified as stripe.\nEvent a\\u000aVerified, type b\\u000a\n');
  });

  it('shows the start of an answer that does not end, and blames a bad header and not the server', async () => {
    const server = createServer((_, response) => response.writeHead(502).write(`Bad\r\ngateway${'.'.repeat(5_000)}`));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    const send = (...flags: string[]) =>
      hookline(['send', '-', '--url', url, ...flags], { env: stripe, stdin: payload });
    try {
      for (const header of ['transfer-encoding: chunked', 'content-length: 1', 'expect: 100-continue'])
        expect(await send('-H', header)).toMatchObject({ code: 2, stderr: expect.stringContaining('--header') });
      expect(await send()).toMatchObject({ code: 1, stdout: expect.stringMatching(/^502 Bad\ngateway\.{1988}\n$/) });
    } finally {
      server.close().closeAllConnections();
    }
  });

  it('refuses a broken file, unless its type is given', async () => {
    const send = (...flags: string[]) =>
      hookline(['send', '-', '--url', TARGET, '--dry-run', ...flags], { env: stripe, stdin: '<a/>' });
    expect(await send()).toMatchObject({ code: 2, stderr: expect.stringContaining('not valid JSON') });
    expect((await send('-H', 'Content-Type: text/xml')).stdout).toMatch(/content-type: text\/xml\r\n.*<a\/>$/s);
  });

  it('reads a capture however it was saved', async () => {
    const request = await capture(stripe);
    const [head, body] = request.split('\r\n\r\n') as [string, string];
    const bare = head.replace(/\r\ncontent-length.*/, '');
    const forms = [
      `\ufeff\n${request.replaceAll('\r\n', '\n')}\n\n`,
      request.replace('stripe-signature: ', 'STRIPE-SIGNATURE:'),
      request.replace('\nhost:', '\nContent-Encoding:\r\nhost:'),
      request.replace('\nhost:', '\nContent-Encoding: UTF-8\r\nhost:'),
      `${bare}\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{"\r\n${(Buffer.byteLength(body) - 2).toString(16)}\r\n${body.slice(2)}\r\n0\r\n\r\n`,
      Buffer.concat([Buffer.from(`${bare}\r\nContent-Encoding: gzip\r\n\r\n`), gzipSync(body)]),
    ];
    for (const form of forms)
      expect((await verify(form)).stdout).toBe('Verified as stripe.\nEvent evt_1, type invoice.paid\n');
    const header = /stripe-signature.*/.exec(head)![0];
    expect((await hookline(['verify', '--body', '-', '-H', header], { env: stripe, stdin: body })).code).toBe(0);
  });

  it('explains a failure', async () => {
    const request = await capture(stripe);
    const twilio = { ...stripe, HOOKLINE_SCHEME: 'twilio' };
    const hmac = { ...stripe, HOOKLINE_SCHEME: 'hmac' };
    const results = [
      [
        await verify(request.replace(/\{.*/, (json) => json.replaceAll(',"', ', "').replace(/, "n".*/, '}'))),
        /Content-Length says/,
      ],
      [
        await verify((await capture(stripe, '{"id":1}')).replace('{"id":1}', '{\n "id": 1\n}')),
        /matches the body as compact JSON/,
      ],
      [await verify((await capture(stripe, `${payload}\n`)).replace(/\n$/, '\r\n')), /body with LF line ends/],
      [await verify(request, { ...stripe, HOOKLINE_SECRET: `"${secret}"` }), /without the spaces or quotes/],
      [
        await verify(request, { ...stripe, HOOKLINE_SCHEME: 'github' }),
        /header is missing.*verifies with --scheme stripe/s,
      ],
      [
        await verify(await capture(stripe, payload, '--timestamp', '1000')),
        /s in the past.*signature itself is right/s,
      ],
      [
        await verify(await capture(twilio), twilio, '--public-url', 'https://localhost:3000'),
        /matches the URL with http\./,
      ],
      [
        await verify(await capture(hmac, payload, '--encoding', 'base64'), hmac),
        /--algorithm sha256 --encoding base64/,
      ],
    ] as const;
    for (const [result, explanation] of results) {
      expect(result).toMatchObject({ code: 1, stdout: expect.stringMatching(explanation) });
      expect(result.stdout).not.toContain(secret);
    }
  });

  it('verifies an old capture at its own time', async () => {
    const request = await capture(stripe, payload, '--timestamp', '2020-01-01T00:00:00Z');
    expect((await verify(request, stripe, '--at', '1577836900')).code).toBe(0);
    expect((await verify(request, stripe, '--tolerance', 'off')).code).toBe(0);
    expect((await verify(request, stripe, '--tolerance', 'OFF')).code).toBe(0);
  });
});

describe('listen', () => {
  const send = (url: string, key = secret) =>
    hookline(['send', '-', '--scheme', 'standard-webhooks', '--secret', key, '--url', url, '--id', 'm1'], {
      stdin: payload,
    });

  it('prints what it verifies and what it refuses, and send reports each answer', async () => {
    const { url, finished } = await listen('--secret', secret, '--count', '2', '--json');
    expect(await send(url)).toMatchObject({ code: 0, stdout: '200\n' });
    expect(await send(url, 'AAAA')).toMatchObject({ code: 1, stdout: expect.stringMatching(/^401 /) });
    const { code, stdout } = await finished;
    expect(
      stdout
        .trim()
        .split('\n')
        .map((line) => JSON.parse(line)),
    ).toMatchObject([
      { verified: true, id: 'm1', type: 'invoice.paid', payload: { note: 'Zoë', n: '12345678901234567890' } },
      { verified: false, reason: expect.stringContaining('No secret') },
    ]);
    expect(code).toBe(1);
    expect(await send(url)).toMatchObject({ code: 3, stderr: expect.stringContaining('Is the app running?') });
  });

  it("answers with --status, and keeps a payload's control characters from the terminal", async () => {
    const { url, finished } = await listen('--secret', secret, '--count', '1', '--status', '503');
    const body = JSON.stringify({ type: '\x1b[2J\x9b' });
    const now = new Date();
    const headers = {
      'webhook-id': 'm',
      'webhook-timestamp': String(Math.floor(+now / 1000)),
      'webhook-signature': new Webhook(secret).sign('m', now, body),
    };
    expect((await fetch(url, { method: 'POST', headers, body })).status).toBe(503);
    expect(await finished).toMatchObject({ code: 0, stdout: expect.stringContaining('"type": "\\u001b[2J\\u009b"') });
  });
});
