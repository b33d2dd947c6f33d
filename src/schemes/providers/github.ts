import { randomUUID } from 'node:crypto';
import { isForm, splitOnce } from '../body.js';
import { hmacSigning, plainHeader } from '../hmac.js';
import { objectBody, textAt, unwrapForm, withFields } from '../payload.js';
import { optionalHeader } from '../request.js';
import { MIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';

export interface GitHubOptions {
  scheme: 'github';
  secret?: WebhookSecret;
}

export const github: WebhookScheme = {
  name: 'github',
  hasActions: true,
  bodyLimit: 25 * MIB,
  ...hmacSigning({
    format: plainHeader('x-hub-signature-256', { prefix: 'sha256=' }),
    describe: ({ id = randomUUID(), type = 'ping' }) => ({
      'x-github-delivery': id,
      'x-github-event': splitOnce(type, '.')[0],
    }),
  }),
  read(request) {
    const payload = isForm(request) ? unwrapForm(request.payload) : objectBody(request);
    const event = optionalHeader(request, 'x-github-event');
    const action = textAt(payload, 'action');
    return {
      id: optionalHeader(request, 'x-github-delivery'),
      // Every hook that takes an event gets it under the same delivery id.
      scope: optionalHeader(request, 'x-github-hook-id'),
      type: event && action ? `${event}.${action}` : event,
      payload,
    };
  },
  compose: (payload, { type = '' }) => withFields(payload, { action: splitOnce(type, '.')[1] }),
};
