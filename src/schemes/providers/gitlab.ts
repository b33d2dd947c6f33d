import { randomUUID } from 'node:crypto';
import { safeEqual } from '../hmac.js';
import { contentId, requireObject, textAt, withFields } from '../payload.js';
import { WebhookRejection } from '../rejection.js';
import { MIB, type WebhookScheme, type WebhookSecret } from '../scheme.js';
import type { SchemeSettings } from '../settings.js';
import { standardKey, standardSignature } from '../standard-webhooks.js';
import { matchesV1, standardHeaders, standardSignedAt, writeStandardHeaders } from './standard-webhooks.js';

export interface GitLabOptions {
  scheme: 'gitlab';
  /** `whsec_…`, from GitLab 19.0. When it is set, only a signature admits a request. */
  signingToken?: WebhookSecret;
  /** The secret token, which GitLab sends as it is. */
  token?: WebhookSecret;
}

type GitLabKeys = { readonly signing: readonly Buffer[] } | { readonly tokens: readonly string[] };

const TOKEN = 'x-gitlab-token';

/** The options pick the mode, so that a request cannot choose the weaker one. */
function keys(settings: SchemeSettings): GitLabKeys {
  if (settings.has('signingToken')) return { signing: settings.list('signingToken', standardKey) };
  if (settings.has('token')) return { tokens: settings.list('token') };
  return settings.fail('signingToken', 'is missing: give it, or token for a hook that has only a secret token');
}

export const gitlab: WebhookScheme<GitLabKeys> = {
  name: 'gitlab',
  bodyLimit: 25 * MIB,
  optionNames: ['signingToken', 'token'],
  keys,
  checkHeaders({ headers }) {
    if (headers[TOKEN] || headers['webhook-signature']) return;
    throw new WebhookRejection('missing-header', `The webhook-signature and ${TOKEN} headers are both missing.`);
  },
  verify: (request, keys) =>
    'signing' in keys
      ? matchesV1(request, keys.signing)
      : keys.tokens.some((token) => safeEqual(request.header(TOKEN), token)),
  verifiedAt: (request, keys) => ('signing' in keys ? standardSignedAt(request) : null),
  read(request, keys) {
    const { headers } = request;
    const payload = requireObject(request.payload);
    const id = 'signing' in keys ? standardHeaders(request).id : headers['webhook-id'] || headers['idempotency-key'];
    const type = textAt(payload, 'object_kind') ?? textAt(payload, 'event_name');
    return { id: id || contentId(request.body), type, payload };
  },
  compose: (payload, { type }) => withFields(payload, { object_kind: type }),
  sign({ body }, settings, details) {
    const own = keys(settings);
    if ('tokens' in own) return { headers: { [TOKEN]: own.tokens[0], 'idempotency-key': details.id ?? randomUUID() } };
    return { headers: writeStandardHeaders(details, (id, time) => standardSignature(own.signing[0]!, id, time, body)) };
  },
};
