import type { KeyObject } from 'node:crypto';
import { WebhookInputError } from '../common/errors.js';
import { FORM_TYPE } from './body.js';
import { fitsInHeader, headerBytes } from './header-text.js';
import { findScheme } from './registry.js';
import { WebhookRejection } from './rejection.js';
import { SchemeRequest } from './request.js';
import { SchemeSettings } from './settings.js';

export interface SignWebhookInput<Payload = unknown> {
  /** A value to send in the provider's format. A string or bytes are taken as the finished body. */
  payload: Payload;
  /** Put where the provider puts it. An id that travels in a header is random by default. */
  id?: string | undefined;
  /** Put where the provider puts it. */
  type?: string | undefined;
  /** A date, or Unix time in seconds or milliseconds. By default now. */
  timestamp?: Date | number | undefined;
  /** For schemes that sign the URL: all of it, or the path and query that follow the source's `publicUrl`. */
  url?: string | undefined;
  /** For schemes that verify with a public key: its private half. */
  privateKey?: string | KeyObject | undefined;
  /** More headers. They replace those that the scheme would write. */
  headers?: Readonly<Record<string, string>> | undefined;
}

export interface SignedWebhook<Body = string> {
  headers: Record<string, string>;
  body: Body;
  /** For schemes that sign the URL: `url` as it must be requested. Twilio adds a hash to it for a JSON body. */
  url?: string;
}

export const FORM_TEXT = /^[\w.%[\]-]+=\S*$/;
/** As seconds this is the year 5138, and as milliseconds 1973. */
const SMALLEST_MS_TIMESTAMP = 1e11;

/** Builds and signs a request. `original` holds the bytes of the payload, to be sent if the scheme leaves it as it is. */
export function signRequest(
  options: Readonly<Record<string, unknown>>,
  label: string,
  input: SignWebhookInput,
  original?: Buffer,
): SignedWebhook<string | Buffer> {
  const scheme = findScheme(options, label);
  if (!scheme.sign)
    throw new WebhookInputError(`The ${scheme.name} scheme has no sign method: add one to sign with it.`);
  const settings = new SchemeSettings(options, label);
  const details = { id: input.id, type: input.type, privateKey: input.privateKey, timestampMs: toMs(input.timestamp) };
  const given = Object.fromEntries(
    Object.entries(input.headers ?? {}).map(([name, value]) => [name.toLowerCase(), value]),
  );
  const { url: target = '' } = input;
  const base = URL.canParse(target) ? '' : (settings.optional('publicUrl')?.replace(/\/$/, '') ?? '');
  if (scheme.signsUrl && (target === '' || !URL.canParse(base + target))) {
    throw new WebhookInputError(`${scheme.name} signs the URL: give url, in full or as a path after publicUrl.`);
  }
  try {
    const isFinished =
      typeof input.payload !== 'object' ||
      input.payload instanceof URLSearchParams ||
      ArrayBuffer.isView(input.payload);
    const composed = isFinished || !scheme.compose ? input.payload : scheme.compose(input.payload, details);
    const body = original && composed === input.payload ? original : serialize(composed);
    const headers = {
      'content-type': FORM_TEXT.test(body.toString().trim()) ? FORM_TYPE : 'application/json',
      ...given,
    };
    const request = new SchemeRequest({ method: 'POST', url: base + target, headers, body: Buffer.from(body) });
    const signed = scheme.sign(request, settings, details);
    const all = Object.entries({ ...headers, ...signed.headers, ...given });
    return {
      headers: Object.fromEntries(
        all.flatMap(([name, value]) => (value === undefined ? [] : [[name, sendable(value)]])),
      ),
      body: signed.body ?? body,
      ...(scheme.signsUrl && { url: signed.url?.slice(base.length) ?? target }),
    };
  } catch (thrown) {
    if (!(thrown instanceof WebhookRejection)) throw thrown;
    throw new WebhookInputError(`The payload does not suit ${scheme.name}. ${thrown.message}`);
  }
}

/** Text that an HTTP client would refuse goes as its UTF-8 bytes. */
function sendable(value: string): string {
  return fitsInHeader(value) ? value : headerBytes(value);
}

function toMs(timestamp: Date | number = Date.now()): number {
  const time = Number(timestamp);
  if (!(time >= 0 && Number.isFinite(time))) throw new WebhookInputError('timestamp must be a date or a Unix time.');
  return typeof timestamp === 'number' && time < SMALLEST_MS_TIMESTAMP ? time * 1000 : time;
}

function serialize(payload: unknown): string | Buffer {
  if (payload === undefined) throw new WebhookInputError('payload is missing.');
  if (ArrayBuffer.isView(payload)) return Buffer.from(payload.buffer, payload.byteOffset, payload.byteLength);
  return typeof payload === 'string' || payload instanceof URLSearchParams ? String(payload) : JSON.stringify(payload);
}
