import { validateHeaderValue } from 'node:http';
import { types } from 'node:util';
import type { DeliveryProfile, OutboundOptions, ProfileMessage } from '../../options/outbound-options.js';
import { standardSignature } from '../../schemes/standard-webhooks.js';
import type { OneOffTarget } from '../emitting/emit-types.js';
import { toJson } from '../../common/serialisation/to-json.js';
import type { SecretBox } from '../secret-box.js';
import { checkCustomHeaders, type OutgoingRequest } from '../transport/index.js';
import type { Lane, Parcel } from './lane.js';
import { destinationOf } from './target.js';

/** Builds and signs the request of one attempt. Whatever this throws is the fault of the app, not of the endpoint. */
export function requestFor(
  lane: Lane,
  { delivery, message }: Parcel,
  nowMs: number,
  box: SecretBox,
  profiles: OutboundOptions['profiles'],
): OutgoingRequest {
  const { id } = message;
  const oneOff = lane.destination ? undefined : box.open<OneOffTarget>(message.sealed!, id);
  const { url, headers: custom, secrets, keys } = oneOff ? destinationOf(oneOff.url, oneOff) : lane.destination!();
  const timestamp = Math.floor(nowMs / 1000);
  const headers: Record<string, string> = {
    'content-type': 'application/json',
    'user-agent': 'nestjs-hookline',
    ...custom,
  };
  let { body } = message;

  if (lane.rules.profile !== null) {
    const profile = profiles?.[lane.rules.profile];
    if (!profile)
      throw new Error(
        `outbound.profiles has no '${lane.rules.profile}', which the endpoint uses. Add it, or change the endpoint.`,
      );
    body = bodyFor(profile, id, body);
    Object.assign(
      headers,
      checkProfileHeaders(profile.headers({ id, type: delivery.type, timestamp, body, secret: secrets[0]!, secrets })),
    );
  }
  headers['webhook-id'] = id;
  headers['webhook-timestamp'] = String(timestamp);
  headers['webhook-signature'] = keys.map((key) => standardSignature(key, id, String(timestamp), body)).join(' ');
  return { url, headers, body, timeoutMs: lane.rules.timeoutMs };
}

function bodyFor(profile: DeliveryProfile, id: string, stored: Buffer): Buffer {
  if (!profile.body) return stored;
  const body = profile.body({ id, ...(JSON.parse(stored.toString()) as Omit<ProfileMessage, 'id'>) });
  refusePromise(body, 'body');
  return Buffer.isBuffer(body)
    ? body
    : Buffer.from(typeof body === 'string' ? body : toJson(body, "A profile's body", 'body'));
}

/** Unlike an endpoint's owner, a profile may set the content type, as it may change the body. */
function checkProfileHeaders(headers: Record<string, string>): Record<string, string> {
  refusePromise(headers, 'headers');
  const { 'content-type': type, ...others } = Object.fromEntries(
    Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]),
  );
  if (type) validateHeaderValue('content-type', type);
  return { ...checkCustomHeaders(others), ...(type && { 'content-type': type }) };
}

function refusePromise(result: unknown, name: string): void {
  if (!types.isPromise(result)) return;
  // Left alone, its rejection would end the process.
  result.catch(() => {});
  throw new Error(`A profile's ${name}() must return the ${name} directly, not a promise.`);
}
