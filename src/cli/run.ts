import { WebhookConfigError, WebhookInputError, messageOf } from '../common/errors.js';
import { type Command, CommandError, EXIT, type ExitCode, type Terminal, print } from './command.js';

// Loaded on demand, so that the commands without a database need neither TypeORM nor a driver.
const COMMANDS = new Map<string, () => Promise<{ command: Command }>>([
  ['send', () => import('./send.js')],
  ['verify', () => import('./verify.js')],
  ['listen', () => import('./listen.js')],
  ['keygen', () => import('./keygen.js')],
  ['migrate', () => import('./migrate.js')],
  ['sql', () => import('./sql.js')],
  ['reencrypt', () => import('./reencrypt.js')],
]);

const HELP = `Usage: hookline <command> [options]

  send       Sign a payload file as a provider would, and post it
  verify     Check a captured request, and explain why it fails
  listen     Print and verify the webhooks sent to a local port
  keygen     Make an encryption key, a signing secret or a key pair
  migrate    Create or upgrade the webhook tables
  sql        Print the SQL that creates them
  reencrypt  Move stored secrets to the newest encryption key

hookline <command> --help lists a command's options.
Exit codes: 0 done, 1 refused or failed, 2 wrong usage, 3 server or database out of reach.`;

const asksForHelp = (arg: string | undefined): boolean => arg === '--help' || arg === '-h';

export async function run([name, ...args]: string[], terminal: Terminal): Promise<ExitCode> {
  if (name === 'help' && args[0]) return run([args[0], '--help'], terminal);
  const load = COMMANDS.get(name ?? '');
  if (!load) {
    const isHelp = name === 'help' || asksForHelp(name);
    print(
      isHelp ? terminal.stdout : terminal.stderr,
      isHelp || !name ? HELP : `There is no command ${name}.\n\n${HELP}`,
    );
    return isHelp ? EXIT.ok : EXIT.usage;
  }
  try {
    const { command } = await load();
    if (!args.some(asksForHelp)) return await command.run(args, terminal);
    print(terminal.stdout, command.help);
    return EXIT.ok;
  } catch (error) {
    const code = exitCodeOf(error);
    const advice = code === EXIT.usage ? `\nSee hookline ${name} --help.` : '';
    print(terminal.stderr, `hookline ${name}: ${messageOf(error)}${advice}`);
    return code;
  }
}

function exitCodeOf(error: unknown): ExitCode {
  if (error instanceof CommandError) return error.exitCode;
  return error instanceof WebhookConfigError || error instanceof WebhookInputError ? EXIT.usage : EXIT.failed;
}
