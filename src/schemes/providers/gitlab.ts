import { randomUUID } from 'node:crypto';
import { safeEqual } from '../hmac.js';
import { bodyId, contentId, objectBody, textAt, withFields } from '../payload.js';
import { WebhookRejection } from '../rejection.js';
import { type SchemeRequest, optionalHeader } from '../request.js';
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

/** The id of a hook that has only a secret token. */
function unsignedId(request: SchemeRequest): string {
  const id = optionalHeader(request, 'webhook-id') ?? optionalHeader(request, 'idempotency-key');
  if (id) return id;
  // Before 17.4 there are only these UUIDs, and chained events share the first, so the body counts too.
  const uuids = ['x-gitlab-event-uuid', 'x-gitlab-webhook-uuid'].map((name) => optionalHeader(request, name));
  return uuids.some(Boolean) ? contentId([contentId(request.body), ...uuids]) : bodyId(request);
}

export const gitlab: WebhookScheme<GitLabKeys> = {
  name: 'gitlab',
  bodyLimit: 25 * MIB,
  optionNames: ['signingToken', 'token'],
  credentials: { headers: [TOKEN] },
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
    const payload = objectBody(request);
    const id = 'signing' in keys ? standardHeaders(request).id : unsignedId(request);
    const type = textAt(payload, 'object_kind') ?? textAt(payload, 'event_name');
    return { id, type, payload };
  },
  compose: (payload, { type }) => withFields(payload, { object_kind: type }),
  sign({ body }, settings, details) {
    const own = keys(settings);
    if ('tokens' in own) return { headers: { [TOKEN]: own.tokens[0], 'idempotency-key': details.id ?? randomUUID() } };
    return { headers: writeStandardHeaders(details, (id, time) => standardSignature(own.signing[0]!, id, time, body)) };
  },
};
