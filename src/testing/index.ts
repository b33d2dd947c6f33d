export { drainWebhooks, type DrainOptions } from './drain-webhooks.js';
export { FakeWebhookDispatcher, type EmittedEvent } from './fake-webhook-dispatcher.js';
export * from './sign-webhook.js';
