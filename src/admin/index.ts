export type { AdminAccess, AdminRequest, WebhooksAdminAsyncOptions, WebhooksAdminOptions } from './options.js';
export { WebhooksAdminModule } from './webhooks-admin.module.js';
