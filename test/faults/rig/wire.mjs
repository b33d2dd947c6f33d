// As much of each database's protocol as it takes to tell where a reply ends, and whether it ends a transaction.

/** PostgreSQL ends each reply with this, and then `I` when no transaction is open. */
const READY = Buffer.from('Z\0\0\0\x05');
const IDLE = 'I'.charCodeAt(0);

export const POSTGRES = {
  isWhole: (reply) => reply.subarray(-READY.length - 1, -1).equals(READY),
  // A handler's COMMIT may bring the next one's BEGIN along.
  endsTransaction: (reply) => reply.at(-1) === IDLE || reply.includes('COMMIT\0'),
  farewell: Buffer.from('E\0\0\0\x22SFATAL\0C57P01\0Mshutting down\0\0'),
};

/** The head of the first packet of a reply, after its length, when it is an OK. */
const FIRST_PACKET_OK = Buffer.from([1, 0]);
const IN_TRANSACTION = 1;
/** An integer takes one byte, unless that byte is one of these. */
const INTEGER_BYTES = { 0xfc: 3, 0xfd: 4, 0xfe: 9 };

export const MYSQL = {
  // A write or a COMMIT is answered by one small packet, and other replies can pass in pieces.
  isWhole: () => true,
  endsTransaction(reply) {
    if (reply.length < 5 || reply.readUIntLE(0, 3) !== reply.length - 4) return false;
    if (!reply.subarray(3, 5).equals(FIRST_PACKET_OK)) return false;
    const afterInteger = (offset) => offset + (INTEGER_BYTES[reply[offset]] ?? 1);
    // The status follows the count of rows and the last id.
    return (reply[afterInteger(afterInteger(5))] & IN_TRANSACTION) === 0;
  },
};
