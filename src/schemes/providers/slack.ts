import { formBytes, hasFormType, isForm } from '../body.js';
import { hmacSigning, plainHeader } from '../hmac.js';
import { contentId, requireObject, textAt, toForm, unwrapForm, valueAt, withFields } from '../payload.js';
import { KIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';

export interface SlackOptions {
  scheme: 'slack';
  /** The app's signing secret. */
  secret?: WebhookSecret;
}

/** A certificate check is a token and a flag. Nothing larger is parsed before it is verified. */
const SSL_CHECK_LIMIT = KIB;
const INTERACTIONS = /^(?:block_actions|block_suggestion|message_action|shortcut|view_submission|view_closed)$/;

export const slack: WebhookScheme = {
  name: 'slack',
  ...hmacSigning({
    format: plainHeader('x-slack-signature', { prefix: 'v0=', timestampHeader: 'x-slack-request-timestamp' }),
    content: ({ body }, timestamp) => [`v0:${timestamp}:`, body],
  }),
  unsignedHandshake: {
    isPossible: ({ headers }) => hasFormType(headers) && !(Number(headers['content-length']) > SSL_CHECK_LIMIT),
    answer({ body }) {
      if (body.length > SSL_CHECK_LIMIT || !body.includes('ssl_check=1')) return undefined;
      return formBytes(body).some(([name, value]) => name === 'ssl_check' && value === '1')
        ? { status: 200 }
        : undefined;
    },
  },
  read(request) {
    if (isForm(request)) {
      const payload = unwrapForm(request.payload);
      // The form's trigger_id or action_ts makes the bytes of each use unique.
      return { id: contentId(request.body), type: textAt(payload, 'command') ?? textAt(payload, 'type'), payload };
    }
    const payload = requireObject(request.payload);
    if (payload.type === 'url_verification')
      return { handshake: { status: 200, body: { challenge: payload.challenge } } };
    return {
      id: textAt(payload, 'event_id') ?? contentId(request.body),
      type: textAt(payload, 'event.type') ?? textAt(payload, 'type'),
      payload,
    };
  },
  compose(payload, { id, type }) {
    if (type ? type.startsWith('/') : valueAt(payload, 'command')) {
      return toForm(withFields(payload, { command: type, trigger_id: id }));
    }
    if (INTERACTIONS.test(type ?? textAt(payload, 'type') ?? '')) {
      return toForm({ payload: withFields(payload, { type, trigger_id: id }) });
    }
    return withFields(payload, { event_id: id, [type === 'url_verification' ? 'type' : 'event.type']: type });
  },
};
