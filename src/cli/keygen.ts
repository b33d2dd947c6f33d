import { type KeyPairKeyObjectResult, generateKeyPairSync, randomBytes } from 'node:crypto';
import { rawEd25519 } from '../schemes/public-key.js';
import { type Command, CommandError, EXIT, parseFlags, print } from './command.js';

const KINDS = new Map<string, () => string>([
  ['encryption', () => randomBytes(32).toString('base64')],
  ['secret', () => `whsec_${randomBytes(32).toString('base64')}`],
  ['ed25519', ed25519Pair],
  ['ecdsa', () => derPair(generateKeyPairSync('ec', { namedCurve: 'P-256' }))],
  ['rsa', () => derPair(generateKeyPairSync('rsa', { modulusLength: 2048 }))],
]);

export const command: Command = {
  help: `Usage: hookline keygen [kind]

  encryption   A key for outbound.encryptionKey. The default
  secret       A Standard Webhooks signing secret
  ed25519      A key pair to test Discord or Standard Webhooks
  ecdsa        A key pair to test SendGrid
  rsa          A key pair to test WeChat Pay or Alipay

A pair is printed as the two variables that send and verify read.`,

  run(args, terminal) {
    const [kind = 'encryption'] = parseFlags(args, {}, 1).operands;
    const generate = KINDS.get(kind.toLowerCase());
    if (!generate) throw new CommandError(`The kind must be one of ${[...KINDS.keys()].join(', ')}.`);
    print(terminal.stdout, generate());
    return EXIT.ok;
  },
};

function ed25519Pair(): string {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const seed = privateKey.export({ format: 'der', type: 'pkcs8' }).subarray(-32);
  return variables(`whpk_${rawEd25519(publicKey).toString('base64')}`, `whsk_${seed.toString('base64')}`);
}

function derPair({ publicKey, privateKey }: KeyPairKeyObjectResult): string {
  return variables(
    publicKey.export({ format: 'der', type: 'spki' }).toString('base64'),
    privateKey.export({ format: 'der', type: 'pkcs8' }).toString('base64'),
  );
}

function variables(publicKey: string, privateKey: string): string {
  return `HOOKLINE_PUBLIC_KEY=${publicKey}\nHOOKLINE_PRIVATE_KEY=${privateKey}`;
}
