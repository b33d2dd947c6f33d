// The little of PostgreSQL's wire protocol that the server has to understand.
// A message is a type byte, a length that counts itself, and a body. A connection's opening messages have no type.

const SSL_REQUEST = 80877103;

export const typeOf = (message) => String.fromCharCode(message[0]);

/** Splits off the whole messages at the start of `bytes`. */
export function splitMessages(bytes, { typed = true } = {}) {
  const offset = typed ? 1 : 0;
  const messages = [];
  while (bytes.length >= offset + 4) {
    const size = offset + bytes.readUInt32BE(offset);
    if (size < offset + 4) throw new Error('Malformed PostgreSQL message.');
    if (bytes.length < size) break;
    messages.push(bytes.subarray(0, size));
    bytes = bytes.subarray(size);
  }
  return { messages, rest: bytes };
}

export function encode(type, ...parts) {
  const message = Buffer.concat([Buffer.from(`${type}\0\0\0\0`), ...parts.map((part) => Buffer.from(part))]);
  message.writeUInt32BE(message.length - 1, 1);
  return message;
}

export const isSslRequest = (opening) => opening.readUInt32BE(4) === SSL_REQUEST;

/** AuthenticationOk, then ReadyForQuery. */
export const WELCOME = Buffer.concat([encode('R', '\0\0\0\0'), encode('Z', 'I')]);

/** The `-c search_path=…` among a start-up message's options, which is how BullMQ picks its schema. */
export function searchPathOf(startup) {
  return /-c ?search_path=([^\s\0]+)/.exec(startup.toString('utf8', 8))?.[1] ?? 'DEFAULT';
}

/** Prefixes the prepared statement that a Parse, Bind, Describe or Close names, unless it is the unnamed one. */
export function prefixStatementName(message, prefix) {
  const at = statementNameOffset(message);
  if (at === undefined || message[at] === 0) return message;
  return encode(typeOf(message), message.subarray(5, at), prefix, message.subarray(at));
}

function statementNameOffset(message) {
  const type = typeOf(message);
  if (type === 'P') return 5;
  if (type === 'B') return message.indexOf(0, 5) + 1;
  if ('DC'.includes(type) && String.fromCharCode(message[5]) === 'S') return 6;
  return undefined;
}

/** Query, Sync and Flush: the client now waits for an answer. */
export const awaitsAnswer = (message) => 'QSH'.includes(typeOf(message));
export const isTerminate = (message) => typeOf(message) === 'X';
export const isNotification = (message) => typeOf(message) === 'A';

/** A ReadyForQuery that says no transaction is open. */
export const isIdle = (message) => typeOf(message) === 'Z' && String.fromCharCode(message[5]) === 'I';
