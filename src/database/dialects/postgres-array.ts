import { storable } from '../sql.js';

const ELEMENT_OID = { text: 25, bytea: 17 } as const;
const HEADER_BYTES = 20;

/** An array in PostgreSQL's binary format, which spares both ends the escaping and the hex of the text format. */
export function binaryArray(type: keyof typeof ELEMENT_OID, values: readonly (string | Buffer | null)[]): Buffer {
  const elements = values.map((value) => (typeof value === 'string' ? storable(value) : value));
  let size = HEADER_BYTES;
  for (const element of elements) size += 4 + (element === null ? 0 : Buffer.byteLength(element));

  const array = Buffer.allocUnsafe(size);
  // Dimensions, "may hold nulls", element type, length, first index.
  [1, 1, ELEMENT_OID[type], elements.length, 1].forEach((field, index) => array.writeInt32BE(field, index * 4));
  let offset = HEADER_BYTES;
  for (const element of elements) {
    const start = offset + 4;
    const length =
      element === null ? -1 : typeof element === 'string' ? array.write(element, start) : element.copy(array, start);
    array.writeInt32BE(length, offset);
    offset = start + Math.max(length, 0);
  }
  return array;
}
