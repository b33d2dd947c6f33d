import { buffer } from 'node:stream/consumers';
import { types } from 'node:util';
import { StreamableFile } from '@nestjs/common';
import { asciiJson } from '../common/ascii-json.js';
import { messageOf } from '../common/errors.js';
import { toJson } from '../common/serialisation/to-json.js';
import type { WebhookReply } from '../schemes/contract.js';
import { WebhookResponse } from './webhook-response.js';

interface EncodedBody {
  readonly type?: string;
  readonly body: string | Buffer;
}

/** Twilio refuses TwiML that is labelled as plain text. */
const XML_START = /^\s*<(\?xml|Response)\b/;

/**
 * The answer for what an inline handler returned, or `undefined` for the scheme's usual one.
 * It is encoded at once, so that the first answer and the stored one are the same.
 */
export async function replyFrom(result: unknown): Promise<WebhookReply | undefined> {
  if (result === undefined || result === null) return undefined;
  const exact = result instanceof WebhookResponse ? result : undefined;
  const { type, body } = await encode(exact ? exact.body : result).catch((error: unknown) => {
    throw new Error(`What the inline handler returned cannot be sent: ${messageOf(error)}`, { cause: error });
  });
  return {
    status: exact?.status ?? 200,
    headers: { ...(type && { 'content-type': type }), ...exact?.headers },
    // Fastify adds a charset to the content type of text, and leaves that of bytes alone.
    body: exact ? Buffer.from(body) : body,
  };
}

async function encode(value: unknown): Promise<EncodedBody> {
  if (value === undefined || value === null) return { body: '' };
  if (value instanceof StreamableFile) return { type: value.getHeaders().type, body: await buffer(value.getStream()) };
  const bytes = await bytesOf(value);
  if (bytes) return { type: 'application/octet-stream', body: bytes };
  const text = typeof value === 'string' ? value : builtXml(value);
  if (text === undefined) return { type: 'application/json; charset=utf-8', body: toJson(value, 'It', 'reply') };
  return { type: `text/${XML_START.test(text) ? 'xml' : 'plain'}; charset=utf-8`, body: text };
}

async function bytesOf(value: NonNullable<unknown>): Promise<Buffer | undefined> {
  if (types.isUint8Array(value)) return Buffer.from(value);
  if (types.isArrayBuffer(value)) return Buffer.from(value.slice(0));
  return Symbol.asyncIterator in Object(value) ? buffer(value as AsyncIterable<Uint8Array>) : undefined;
}

/** The text of a builder such as Twilio's `MessagingResponse`. */
function builtXml(value: NonNullable<unknown>): string | undefined {
  const text: unknown = !Array.isArray(value) && typeof value.toString === 'function' && value.toString();
  return typeof text === 'string' && XML_START.test(text) ? text : undefined;
}

/** A reply as the `reply` column holds it. */
export function storedReply({ body, ...head }: WebhookReply): string {
  return asciiJson(Buffer.isBuffer(body) ? { ...head, base64: body.toString('base64') } : { ...head, body });
}

export function readReply(stored: string): WebhookReply {
  const { base64, ...reply } = JSON.parse(stored) as WebhookReply & { base64?: string };
  return base64 === undefined ? reply : { ...reply, body: Buffer.from(base64, 'base64') };
}
