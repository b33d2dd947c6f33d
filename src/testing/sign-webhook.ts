import type { SchemeOptions } from '../schemes/registry.js';
import { type SignWebhookInput, type SignedWebhook, signRequest } from '../schemes/signing.js';

export type { SignWebhookInput, SignedWebhook };

/** The options of a source. Those that do not concern signing are ignored. */
export type SigningOptions = SchemeOptions & { publicUrl?: string | undefined };

/** Signs a payload as the source's provider would. The body is a string unless the payload is bytes. */
export function signWebhook<Options extends SigningOptions, Payload>(
  source: Options,
  input: SignWebhookInput<Payload>,
): SignedWebhook<0 extends 1 & Payload ? string : Payload extends Uint8Array ? Uint8Array<ArrayBuffer> : string>;
export function signWebhook(source: SigningOptions, input: SignWebhookInput): SignedWebhook<string | Uint8Array> {
  const signed = signRequest({ ...source }, 'source', input);
  return ArrayBuffer.isView(input.payload) ? { ...signed, body: Buffer.from(signed.body) } : signed;
}
