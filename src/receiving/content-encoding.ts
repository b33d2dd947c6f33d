import { promisify } from 'node:util';
import { brotliDecompress, unzip } from 'node:zlib';
import { WebhookRejection } from '../schemes/rejection.js';
import { SMALL_BYTES } from './chunks.js';

const INFLATERS = new Map([
  ['gzip', promisify(unzip)],
  ['x-gzip', promisify(unzip)],
  ['deflate', promisify(unzip)],
  ['br', promisify(brotliDecompress)],
]);
const UNSUPPORTED = new Set(['compress', 'x-compress', 'zstd', 'dcb', 'dcz', 'exi', 'pack200-gzip']);
const MAX_LAYERS = 2;

/**
 * The compressions in a `Content-Encoding`, outermost first. Senders also put a charset or `none` there. Such a label
 * says nothing about the bytes, so the signature decides.
 */
export function compressionsIn(header: string | undefined): string[] {
  if (!header) return [];
  const labels = header.toLowerCase().split(/[\s,;]+/);
  const compressions = labels.filter((label) => INFLATERS.has(label)).reverse();
  if (labels.some((label) => UNSUPPORTED.has(label)))
    throw new WebhookRejection('unreadable-body', 'The body is compressed, but not with gzip, deflate or br.');
  if (compressions.length > MAX_LAYERS)
    throw new WebhookRejection('unreadable-body', `The body is compressed more than ${MAX_LAYERS} times.`);
  return compressions;
}

/** Gives `undefined` when the result would be over `limit`. */
export async function inflate(
  packed: Buffer,
  compressions: readonly string[],
  limit: number,
): Promise<Buffer | undefined> {
  // Each chunk is a trip to another thread, so a large body gets large ones.
  const options = { maxOutputLength: limit, chunkSize: limit > SMALL_BYTES ? 512 * 1024 : undefined };
  let bytes = packed;
  for (const compression of compressions) {
    try {
      if (bytes.length > 0) bytes = await INFLATERS.get(compression)!(bytes, options);
    } catch (error) {
      if ((error as { code?: string }).code === 'ERR_BUFFER_TOO_LARGE') return undefined;
      throw new WebhookRejection('unreadable-body', `The body is not valid ${compression}.`);
    }
  }
  return bytes;
}
