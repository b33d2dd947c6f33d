import type { KeyObject } from 'node:crypto';
import { plainHeader } from '../hmac.js';
import { contentId, isObject, objectBody, textAt, withFields } from '../payload.js';
import { publicKeySigning } from '../public-key.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';

export interface DiscordOptions {
  scheme: 'discord';
  /** The application's public key, in hex. */
  publicKey?: WebhookSecret;
}

const FORMAT = plainHeader('x-signature-ed25519', { timestampHeader: 'x-signature-timestamp' });
const INTERACTIONS = new Map<unknown, string>([
  [2, 'APPLICATION_COMMAND'],
  [3, 'MESSAGE_COMPONENT'],
  [4, 'APPLICATION_COMMAND_AUTOCOMPLETE'],
  [5, 'MODAL_SUBMIT'],
]);
const NO_CONTENT = { status: 204, headers: { 'content-type': 'application/json' } };

export const discord: WebhookScheme<readonly KeyObject[]> = {
  name: 'discord',
  tolerance: 'retention',
  ...publicKeySigning('ed25519', FORMAT, 'hex'),
  read(request) {
    const payload = objectBody(request);
    // Type 1 is a ping among interactions and a real event among webhook events.
    if (isObject(payload.event)) {
      const event = { id: contentId(request.body), type: textAt(payload, 'event.type'), payload };
      return { events: [event], acknowledgement: NO_CONTENT };
    }
    if (payload.type === 0) return { handshake: NO_CONTENT };
    if (payload.type === 1) return { handshake: { status: 200, body: { type: 1 } } };
    const event = {
      id: textAt(payload, 'id'),
      type: INTERACTIONS.get(payload.type) ?? textAt(payload, 'type'),
      payload,
    };
    // 202 tells Discord that the reply will come through its callback API.
    return { events: [event], acknowledgement: { status: 202 } };
  },
  compose(payload, { id, type }) {
    const interaction = [...INTERACTIONS].find(([, name]) => name === type)?.[0];
    const isEvent = type !== undefined && interaction === undefined;
    return withFields(payload, isEvent ? { type: 1, 'event.type': type } : { id, type: interaction });
  },
};
