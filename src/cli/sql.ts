import { type Command, CommandError, EXIT, parseFlags, print } from './command.js';
import { DATABASE_FLAGS, DATABASE_HELP, DRIVERS, connectionOptions } from './database-flags.js';

export const command: Command = {
  help: `Usage: hookline sql [postgres | mysql | mariadb | sqlite] [options]

Prints the SQL that creates the webhook tables in an empty database. It connects to nothing.
With no kind of database named, it takes the kind from the URL.

${DATABASE_HELP}`,

  async run(args, terminal) {
    const { flags, operands } = parseFlags(args, DATABASE_FLAGS, 1);
    const hasUrl = operands.length === 0 && (flags['database-url'] ?? terminal.env.DATABASE_URL);
    const type = hasUrl ? connectionOptions(flags, terminal).type : DRIVERS.get(operands[0]?.toLowerCase() ?? '');
    if (!type) throw new CommandError('Name the kind of database: postgres, mysql, mariadb or sqlite.');
    const { schemaSql } = await import('../database/index.js');
    for (const statement of schemaSql(type, flags.schema)) print(terminal.stdout, `${statement};`);
    return EXIT.ok;
  },
};
