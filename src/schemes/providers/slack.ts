import { formBytes, hasFormType, isForm } from '../body.js';
import { hmacSigning, plainHeader } from '../hmac.js';
import {
  type JsonObject,
  bodyId,
  contentId,
  objectBody,
  textAt,
  toForm,
  unwrapForm,
  valueAt,
  withFields,
} from '../payload.js';
import type { SchemeRequest } from '../request.js';
import { KIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';

export interface SlackOptions {
  scheme: 'slack';
  /** The app's signing secret. */
  secret?: WebhookSecret;
}

const TIMESTAMP = 'x-slack-request-timestamp';
/** A certificate check is a token and a flag. Nothing larger is parsed before it is verified. */
const SSL_CHECK_LIMIT = KIB;
const INTERACTIONS = /^(?:block_actions|block_suggestion|message_action|shortcut|view_submission|view_closed)$/;

/** Most forms name one use. The rest, such as a search for a menu's options, differ only in their signed time. */
function formId(request: SchemeRequest, form: JsonObject): string {
  const namesOneUse = [form, form.actions]
    .flat()
    .some((part) => textAt(part, 'trigger_id') ?? textAt(part, 'action_ts'));
  const id = contentId(request.body);
  return namesOneUse ? id : contentId([id, request.header(TIMESTAMP)]);
}

export const slack: WebhookScheme = {
  name: 'slack',
  ...hmacSigning({
    format: plainHeader('x-slack-signature', { prefix: 'v0=', timestampHeader: TIMESTAMP }),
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
      return { id: formId(request, payload), type: textAt(payload, 'command') ?? textAt(payload, 'type'), payload };
    }
    const payload = objectBody(request);
    if (payload.type === 'url_verification')
      return { handshake: { status: 200, body: { challenge: payload.challenge } } };
    return {
      id: textAt(payload, 'event_id') ?? bodyId(request),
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
