import https from 'node:https';
import { fileURLToPath } from 'node:url';
import { listen, ok, pem, serverTls, startProxy, stopServers } from './network.js';
import { closeSenders, failure, OK, sender, useSenderProcesses } from './transport-rig.js';

const senderProcess = useSenderProcesses();
const hostAuthority = fileURLToPath(new URL('certificates/ca.pem', import.meta.url));
const selfSigned = { cert: pem('self-signed.pem'), key: pem('self-signed.key') };
const tls = { ca: selfSigned.cert };
const serve = async (identity: typeof serverTls) =>
  `https://127.0.0.1:${await listen(https.createServer(identity, ok))}`;

afterEach(async () => {
  await closeSenders();
  stopServers();
});

const HOSTS: [string, { flags?: string[]; env: Record<string, string> }][] = [
  ['NODE_EXTRA_CA_CERTS', { env: { NODE_EXTRA_CA_CERTS: hostAuthority } }],
  ['--use-openssl-ca', { flags: ['--use-openssl-ca'], env: { SSL_CERT_FILE: hostAuthority } }],
];
// Elsewhere the system's store is not a file that a test can choose.
if (process.platform === 'linux' && process.allowedNodeEnvironmentFlags.has('--use-system-ca')) {
  HOSTS.push(['--use-system-ca', { flags: ['--use-system-ca'], env: { SSL_CERT_FILE: hostAuthority } }]);
}

describe.each(HOSTS)('tls.ca beside %s', (_name, host) => {
  it('trusts both', async () => {
    const { post } = await senderProcess(host, { tls });
    expect(await post([await serve(serverTls), await serve(selfSigned)])).toEqual([OK, OK]);
  });

  it("still trusts the host's https proxy", async () => {
    const { port } = await startProxy(https.createServer(serverTls));
    const { post } = await senderProcess(host, { tls, proxy: `https://127.0.0.1:${port}` });
    expect(await post([await serve(selfSigned)])).toEqual([OK]);
  });
});

it('starts when NODE_EXTRA_CA_CERTS names no file, as Node does', async () => {
  const { post } = await senderProcess({ env: { NODE_EXTRA_CA_CERTS: `${hostAuthority}.missing` } }, { tls });
  expect(await post([await serve(selfSigned)])).toEqual([OK]);
});

it('trusts every certificate of a bundle, no other, and only for its own requests', async () => {
  const [signed, own] = [await serve(serverTls), await serve(selfSigned)];
  const post = sender({ tls: { ca: selfSigned.cert + pem('ca.pem') } });
  expect([await post(signed), await post(own)]).toEqual([OK, OK]);
  expect(await sender({ tls })(signed)).toEqual(failure('tls', /trusted authority/));
  expect(await sender()(own)).toEqual(failure('tls', /self-signed/));
});
