import { randomUUID } from 'node:crypto';
import { splitOnce } from '../body.js';
import { hmacSigning, plainHeader } from '../hmac.js';
import { bodyId, objectBody, textAt, valueAt, withFields } from '../payload.js';
import type { SchemeRequest } from '../request.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';
import type { SchemeSettings } from '../settings.js';

export interface LinearOptions {
  scheme: 'linear';
  /** The webhook's signing secret. */
  secret?: WebhookSecret;
}

const TIME = 'webhookTimestamp';

export function linear(settings: SchemeSettings): WebhookScheme {
  return {
    name: 'linear',
    hasActions: true,
    tolerance: 'retention',
    ...hmacSigning({
      format: plainHeader('linear-signature'),
      describe: ({ id = randomUUID() }) => ({ 'linear-delivery': id }),
    }),
    // A body without a time is still Linear's own, so only a window that the app asked for refuses it.
    verifiedAt: (request: SchemeRequest) => {
      let time: string | undefined;
      try {
        time = textAt(request.payload, TIME);
      } catch {
        // `read` meets the same fault, and there it is a 400.
        return null;
      }
      return time === undefined && !settings.has('tolerance') ? null : Number(time);
    },
    read(request) {
      const payload = objectBody(request);
      return {
        // Linear-Delivery is unsigned, and a retry may renew the time.
        id: bodyId(request, { ...payload, [TIME]: undefined }),
        type: [textAt(payload, 'type'), textAt(payload, 'action')].filter(Boolean).join('.'),
        payload,
      };
    },
    compose(payload, details) {
      const [type, action] = details.type ? splitOnce(details.type, '.') : [];
      return withFields(payload, { type, action, [TIME]: valueAt(payload, TIME) ?? details.timestampMs });
    },
  };
}
