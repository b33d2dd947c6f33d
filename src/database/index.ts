export { Database } from './database.js';
export { FORMAT_VERSION, schemaSql, webhookMigrations, webhookMigrationsFor } from './migrations/index.js';
