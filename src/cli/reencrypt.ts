import { SecretBox } from '../sending/secret-box.js';
import { type Command, EXIT, parseFlags, print } from './command.js';
import { DATABASE_FLAGS, DATABASE_HELP, withDatabase } from './database-flags.js';

const FLAGS = { ...DATABASE_FLAGS, key: { type: 'string', multiple: true } } as const;

export const command: Command = {
  help: `Usage: hookline reencrypt --key <new> --key <old> [options]

Encrypts every stored secret with the first key, so that the others can be dropped from outbound.encryptionKey.
Run it once every instance has the new key. It is safe to repeat, and to run beside the app.

  --key <key>            Newest first. By default WEBHOOKS_ENCRYPTION_KEY, with commas between keys
${DATABASE_HELP}`,

  async run(args, terminal) {
    const { flags } = parseFlags(args, FLAGS);
    const keys = (flags.key ?? [terminal.env.WEBHOOKS_ENCRYPTION_KEY ?? '']).flatMap((list) => list.split(','));
    const box = new SecretBox(keys.length === 1 ? keys[0] : keys, flags.key ? '--key' : 'WEBHOOKS_ENCRYPTION_KEY');
    let done = 0;
    const progress = (): string => `Re-encrypted so far: ${done}`;
    const changed = await withDatabase(flags, terminal, { progress }, async (database) => {
      await database.assertMigrated();
      const { reencrypt } = await import('../sending/reencrypt.js');
      return reencrypt(database, box, { onProgress: (count) => (done = count) });
    });
    print(terminal.stdout, `Re-encrypted: ${changed}. Every stored secret now uses the first key.`);
    return EXIT.ok;
  },
};
