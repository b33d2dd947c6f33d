import { type KeyObject, createHash, createHmac, randomUUID } from 'node:crypto';
import type { WebhookHeaders } from '../contract.js';
import { hmac, limitSignatures, safeEqual } from '../hmac.js';
import { textAt, withFields } from '../payload.js';
import { joinContent, privateKeyOf, publicKeyOf, rawEd25519, signWithKey, verifyWithKeys } from '../public-key.js';
import { type RequestHead, type SchemeRequest, parseTimestamp, unixSeconds } from '../request.js';
import type { SigningDetails, WebhookScheme, WebhookSecret } from '../scheme.js';
import { standardKey, standardSignature } from '../standard-webhooks.js';

export interface StandardWebhooksOptions {
  scheme: 'standard-webhooks';
  /** `whsec_…`, for `v1` signatures. */
  secret?: WebhookSecret;
  /** `whpk_…`, for Ed25519 signatures. */
  publicKey?: WebhookSecret;
  /** The id that the sender gave this endpoint. Only `v2a` signatures need it. */
  endpointId?: string | undefined;
}

interface StandardKeys {
  readonly secrets: readonly Buffer[];
  readonly publicKeys: readonly KeyObject[];
  readonly endpointId: string | undefined;
}

interface StandardHeaders {
  readonly id: string;
  readonly timestamp: string;
  readonly entries: readonly string[];
}

const WEBHOOK = { id: 'webhook-id', timestamp: 'webhook-timestamp', signature: 'webhook-signature' };
const SVIX = { id: 'svix-id', timestamp: 'svix-timestamp', signature: 'svix-signature' };
/** A space, as specified. Supabase Auth puts a comma before it, and a proxy may join two headers with a comma alone. */
const BETWEEN_ENTRIES = /,?[ \t]+|,(?=v\d+[a-z]?,)/;
/** Each of these costs a pass over the body. */
const MAX_ED25519_SIGNATURES = 4;

export function standardHeaders(request: RequestHead): StandardHeaders {
  const names = request.headers[SVIX.signature] ? SVIX : WEBHOOK;
  const entries = request.header(names.signature).split(BETWEEN_ENTRIES);
  limitSignatures(entries, names.signature);
  return { id: request.header(names.id), timestamp: request.header(names.timestamp), entries };
}

export function standardSignedAt(request: RequestHead): number {
  return parseTimestamp(standardHeaders(request).timestamp);
}

export function matchesV1(request: SchemeRequest, secrets: readonly Buffer[]): boolean {
  const { id, timestamp, entries } = standardHeaders(request);
  return secrets.some((key) => {
    const expected = standardSignature(key, id, timestamp, request.body);
    return entries.some((entry) => safeEqual(entry, expected));
  });
}

export function writeStandardHeaders(
  { id = `msg_${randomUUID()}`, timestampMs }: SigningDetails,
  signature: (id: string, timestamp: string) => string,
): WebhookHeaders {
  const timestamp = unixSeconds(timestampMs);
  return { [WEBHOOK.id]: id, [WEBHOOK.timestamp]: timestamp, [WEBHOOK.signature]: signature(id, timestamp) };
}

/** `v1a` signs the content itself, and `v2a` a digest that also covers the endpoint's id. */
function ed25519Content(id: string, timestamp: string, body: Buffer, endpointId?: string): Buffer {
  const content = joinContent([`${id}.${timestamp}.`, body]);
  return endpointId ? createHash('sha256').update(`${endpointId}.`).update(content).digest() : content;
}

function matchesEd25519(request: SchemeRequest, { publicKeys, endpointId }: StandardKeys): boolean {
  if (publicKeys.length === 0) return false;
  const { id, timestamp, entries } = standardHeaders(request);
  const candidates = entries.filter((entry) => entry.startsWith('v1a,') || (endpointId && entry.startsWith('v2a,')));
  limitSignatures(candidates, WEBHOOK.signature, MAX_ED25519_SIGNATURES);
  return candidates.some((entry) => {
    const content = ed25519Content(id, timestamp, request.body, entry.startsWith('v2a,') ? endpointId : undefined);
    return verifyWithKeys(publicKeys, content, entry.slice('v1a,'.length));
  });
}

/** The answer is made with a key derived for this purpose alone, so it is never a valid signature. */
function challengeResponse(challenge: string, { secrets, publicKeys, endpointId }: StandardKeys): string | undefined {
  const respond = (version: string, key: Buffer): string =>
    `${version},${hmac('sha256', createHmac('sha256', key).update('wev-v1').digest(), [challenge], 'base64')}`;
  if (secrets[0]) return respond('v1', secrets[0]);
  return endpointId && respond('v2a', joinContent([rawEd25519(publicKeys[0]!), `.${endpointId}`]));
}

export const standardWebhooks: WebhookScheme<StandardKeys> = {
  name: 'standard-webhooks',
  optionNames: ['secret', 'publicKey', 'endpointId'],
  keys: (settings) => ({
    secrets: settings.has('secret') || !settings.has('publicKey') ? settings.list('secret', standardKey) : [],
    publicKeys: settings.has('publicKey') ? settings.list('publicKey', (text) => publicKeyOf(text, 'ed25519')) : [],
    endpointId: settings.optional('endpointId'),
  }),
  signedAt: standardSignedAt,
  verify: (request, keys) => matchesV1(request, keys.secrets) || matchesEd25519(request, keys),
  unsignedHandshake: {
    isPossible: ({ headers }) => Boolean(headers['webhook-challenge']),
    answer(request, keys) {
      const response = challengeResponse(request.header('webhook-challenge'), keys);
      return response ? { status: 204, headers: { 'webhook-challenge-response': response } } : undefined;
    },
  },
  read: (request) => ({
    id: standardHeaders(request).id,
    type: textAt(request.payload, 'type'),
    payload: request.payload,
  }),
  compose: (payload, { type }) => withFields(payload, { type }),
  sign: ({ body }, settings, details) => ({
    headers: writeStandardHeaders(details, (id, timestamp) => {
      if (!details.privateKey && (settings.has('secret') || !settings.has('publicKey'))) {
        return standardSignature(settings.first('secret', standardKey), id, timestamp, body);
      }
      const endpointId = settings.optional('endpointId');
      const signature = signWithKey(privateKeyOf(details, 'ed25519'), ed25519Content(id, timestamp, body, endpointId));
      return `${endpointId ? 'v2a' : 'v1a'},${signature}`;
    }),
  }),
};
