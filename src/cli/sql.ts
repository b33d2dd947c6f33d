import { type Command, CommandError, EXIT, parseFlags, print } from './command.js';
import { DATABASE_FLAGS, DATABASE_HELP, DRIVERS, connectionOptions } from './database-flags.js';

const FLAGS = { ...DATABASE_FLAGS, from: { type: 'string' } } as const;

export const command: Command = {
  help: `Usage: hookline sql [postgres | mysql | mariadb | sqlite] [options]

Prints the SQL that creates the webhook tables in an empty database. It connects to nothing.
With no kind of database named, it takes the kind from the URL.

  --from <format>        Prints only the upgrade of tables that have this format, such as 1
${DATABASE_HELP}`,

  async run(args, terminal) {
    const { flags, operands } = parseFlags(args, FLAGS, 1);
    const hasUrl = operands.length === 0 && (flags['database-url'] ?? terminal.env.DATABASE_URL);
    const type = hasUrl ? connectionOptions(flags, terminal).type : DRIVERS.get(operands[0]?.toLowerCase() ?? '');
    if (!type) throw new CommandError('Name the kind of database: postgres, mysql, mariadb or sqlite.');
    const { FORMAT_VERSION, schemaSql } = await import('../database/index.js');
    const { from = '0' } = flags;
    if (!/^\d+$/.test(from) || Number(from) > FORMAT_VERSION) {
      throw new CommandError(
        `--from must be the tables' format, at most ${FORMAT_VERSION}. The row 'format' of hookline_meta has it.`,
      );
    }
    for (const statement of schemaSql(type, flags.schema, Number(from))) print(terminal.stdout, `${statement};`);
    return EXIT.ok;
  },
};
