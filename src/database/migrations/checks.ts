import { messageOf, WebhookConfigError } from '../../common/errors.js';
import type { Session } from '../session.js';
import { FORMAT_VERSION, storedFormat, upgrade } from './index.js';

const asScript = (statements: readonly string[]): string => statements.map((statement) => `${statement};`).join(' ');

/** Refuses a role that could start and would then fail at its first webhook. */
export async function assertRights(session: Session): Promise<void> {
  const grants = (await session.dialect.rights?.missing(session)) ?? [];
  if (grants.length === 0) return;
  throw new WebhookConfigError(`The database role lacks rights on the webhook tables. Run: ${asScript(grants)}`);
}

/** Refuses an older format. A newer one is accepted, so that a deploy can be rolled back. */
export async function assertMigrated(session: Session): Promise<void> {
  await assertRights(session);
  const found = await storedFormat(session);
  if (found >= FORMAT_VERSION) return;
  throw new WebhookConfigError(
    `The webhook tables ${found === 0 ? 'do not exist' : `have format ${found}, not ${FORMAT_VERSION}`}, and migrate is false. ` +
      `Run ${waysToMigrate(session)}.`,
  );
}

/** As `upgrade`, with an error that names the rights when the role lacks them. */
export async function upgradeOrExplain(session: Session): Promise<number> {
  const { rights } = session.dialect;
  try {
    return await upgrade(session);
  } catch (error) {
    if (!rights?.isDenial(error as object)) throw error;
    const found = await storedFormat(session).catch(() => undefined);
    // Tables that the role cannot even read may need no migration.
    if (found === undefined && session.dialect.name === 'postgres') await assertRights(session);
    throw new WebhookConfigError(
      `The database role may not ${found === undefined ? 'read or create' : found === 0 ? 'create' : 'upgrade'} the webhook tables. ${messageOf(error)}. ` +
        `As a role that may, run ${waysToMigrate(session)}. Or run: ${asScript(await rights.toMigrate(session))}`,
    );
  }
}

function waysToMigrate({ dialect: { schema } }: Session): string {
  const [flag, migrations] = schema
    ? [` --schema ${schema}`, `webhookMigrationsFor({ schema: '${schema}' })`]
    : ['', 'webhookMigrations'];
  return `\`hookline migrate${flag}\`, or add ${migrations} to the app's migrations and run them`;
}
