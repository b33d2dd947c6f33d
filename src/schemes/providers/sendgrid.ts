import type { KeyObject } from 'node:crypto';
import { plainHeader } from '../hmac.js';
import { batchItems, contentId, textAt, withFields } from '../payload.js';
import { publicKeySigning } from '../public-key.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface SendGridOptions {
  scheme: 'sendgrid';
  /** The verification key, in base64 or PEM. */
  publicKey?: WebhookSecret;
}

const FORMAT = plainHeader('x-twilio-email-event-webhook-signature', {
  timestampHeader: 'x-twilio-email-event-webhook-timestamp',
});

export const sendgrid: WebhookScheme<readonly KeyObject[]> = {
  name: 'sendgrid',
  tolerance: 'retention',
  ...publicKeySigning('ec', FORMAT, 'base64'),
  read(request) {
    if (request.body.length === 0) return [];
    const copies = new Map<string, number>();
    // Two opens of one mail within a second can be equal in every field, so equal items are counted.
    const derivedId = (item: unknown): string => {
      const hash = contentId(item);
      copies.set(hash, (copies.get(hash) ?? 0) + 1);
      return `${hash}-${copies.get(hash)}`;
    };
    return batchItems(request.payload).map((item) => ({
      id: textAt(item, 'sg_event_id') ?? derivedId(item),
      type: textAt(item, 'event'),
      payload: item,
    }));
  },
  compose: (payload, { id, type }) =>
    withFields(Array.isArray(payload) ? payload : [payload], { sg_event_id: id, event: type }),
};
