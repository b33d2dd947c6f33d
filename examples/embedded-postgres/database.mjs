import { PGlite } from '@electric-sql/pglite';
import { randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rename, writeFile } from 'node:fs/promises';

// Inside PGlite's own folder, so that installing another version discards it.
const CACHE_FOLDER = new URL('.cache/', import.meta.resolve('@electric-sql/pglite'));
const EMPTY_DATABASE = new URL('empty-database.tar', CACHE_FOLDER);

/** An empty in-memory database. Only the first one ever runs initdb, which takes seconds. */
export async function openEmptyDatabase() {
  if (existsSync(EMPTY_DATABASE)) return PGlite.create({ loadDataDir: new Blob([await readFile(EMPTY_DATABASE)]) });

  const database = await PGlite.create();
  const dump = await database.dumpDataDir('none');
  const draft = new URL(randomUUID(), CACHE_FOLDER);
  await mkdir(CACHE_FOLDER, { recursive: true });
  await writeFile(draft, dump.stream());
  await rename(draft, EMPTY_DATABASE);
  return database;
}
