export { bindScheme } from './bind.js';
export { parseBody } from './body.js';
export type * from './contract.js';
export { type KeyMaterial, SCHEME_NAMES, type SchemeName, type SchemeOptions } from './registry.js';
export { type RejectionReason, WebhookRejection } from './rejection.js';
export type { WebhookScheme } from './scheme.js';
