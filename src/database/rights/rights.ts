import type { Session } from '../session.js';

/** What the connected role may do with the module's tables. Each fix is SQL for an administrator to run. */
export interface Rights {
  /** Unlike the standard catalogue, this does not take tables that the role may not use for absent ones. */
  hasTables(session: Session): Promise<boolean>;
  /** The statements that give what the role lacks to use those of the tables that exist. */
  missing(session: Session): Promise<string[]>;
  /** The statements that let the role create and alter the tables. */
  toMigrate(session: Session): Promise<string[]>;
  isDenial(error: { code?: unknown }): boolean;
}

export const ROW_RIGHTS = ['SELECT', 'INSERT', 'UPDATE', 'DELETE'] as const;
