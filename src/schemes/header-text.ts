/** Node reads and writes a header with one character to a byte, while providers put UTF-8 in it. */
import { isUtf8 } from 'node:buffer';

const NOT_ASCII = /[\x80-\uffff]/;
const NOT_A_BYTE = /[\u0100-\uffff]/;

/** The text that a header's bytes spell in UTF-8. Any other value is taken to be text already. */
export function headerText(value: string): string {
  if (!NOT_ASCII.test(value) || !fitsInHeader(value)) return value;
  const bytes = Buffer.from(value, 'latin1');
  return isUtf8(bytes) ? bytes.toString() : value;
}

/** Text as Node shows it once it has travelled in a header as UTF-8. */
export function headerBytes(text: string): string {
  return Buffer.from(text).toString('latin1');
}

/** Whether Node's HTTP clients would agree to send the value. */
export function fitsInHeader(value: string): boolean {
  return !NOT_A_BYTE.test(value);
}
