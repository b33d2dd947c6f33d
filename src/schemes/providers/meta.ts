import { hmacSigning, plainHeader, safeEqual } from '../hmac.js';
import { batchItems, bodyId, objectBody, textAt, valueAt } from '../payload.js';
import { WebhookRejection } from '../rejection.js';
import type { WebhookScheme, WebhookSecret } from '../scheme.js';
import { eventsOf } from './meta-events.js';

export interface MetaOptions {
  scheme: 'meta';
  /** The app secret. */
  secret?: WebhookSecret;
  /** The token that you typed in when subscribing. Only the handshake needs it. */
  verifyToken?: WebhookSecret;
}

interface MetaKeys {
  readonly secrets: readonly string[];
  readonly verifyTokens: readonly string[];
}

const signing = hmacSigning({ format: plainHeader('x-hub-signature-256', { prefix: 'sha256=' }) });

export const meta: WebhookScheme<MetaKeys> = {
  name: 'meta',
  methods: ['POST', 'GET'],
  optionNames: ['secret', 'verifyToken'],
  credentials: { query: ['hub.verify_token', 'hub_verify_token'] },
  keys: (settings) => ({
    secrets: settings.list('secret'),
    verifyTokens: settings.has('verifyToken') ? settings.list('verifyToken') : [],
  }),
  ...signing,
  verify: (request, { secrets }) => signing.verify(request, secrets),
  unsignedHandshake: {
    isPossible: ({ method }) => method === 'GET',
    answer({ query }, { verifyTokens }) {
      const challenge = query.get('hub.challenge');
      if (query.get('hub.mode') !== 'subscribe' || challenge === null) {
        throw new WebhookRejection('malformed-signature', 'A GET needs hub.mode=subscribe and hub.challenge.');
      }
      if (!verifyTokens.some((token) => safeEqual(query.get('hub.verify_token'), token))) {
        throw new WebhookRejection('signature-mismatch', "hub.verify_token does not match the source's verifyToken.");
      }
      return { status: 200, headers: { 'x-content-type-options': 'nosniff' }, body: challenge };
    },
  },
  read(request) {
    const payload = objectBody(request);
    if (payload.entry === undefined) return { id: bodyId(request, payload), type: textAt(payload, 'field'), payload };
    return batchItems(payload.entry).flatMap((entry) => eventsOf(payload.object, entry));
  },
  compose(payload, { type, timestampMs }) {
    if (type === undefined || valueAt(payload, 'entry') !== undefined) return payload;
    const items = type === 'messaging' ? { messaging: [payload] } : { changes: [{ field: type, value: payload }] };
    return { object: 'page', entry: [{ id: '0', time: Math.floor(timestampMs / 1000), ...items }] };
  },
};
