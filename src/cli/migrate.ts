import { type Command, EXIT, parseFlags, print } from './command.js';
import { DATABASE_FLAGS, DATABASE_HELP, withDatabase } from './database-flags.js';

export const command: Command = {
  help: `Usage: hookline migrate [options]

Creates or upgrades the webhook tables, under a lock. It is safe to repeat, and to run beside the app.

${DATABASE_HELP}`,

  async run(args, terminal) {
    const { flags } = parseFlags(args, DATABASE_FLAGS);
    const progress = (): string => 'Migrating, or waiting for another instance or a long transaction';
    const { from, to } = await withDatabase(flags, terminal, { progress, create: true }, (database) =>
      database.upgrade(),
    );
    if (from === to) print(terminal.stdout, `The webhook tables are up to date (format ${to}).`);
    else if (from === 0) print(terminal.stdout, `Created the webhook tables (format ${to}).`);
    else print(terminal.stdout, `Upgraded the webhook tables from format ${from} to ${to}.`);
    return EXIT.ok;
  },
};
