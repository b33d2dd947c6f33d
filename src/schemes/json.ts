import { WebhookRejection } from './rejection.js';

export const MAX_DEPTH = 256;

const QUOTE = 0x22;
const BACKSLASH = 0x5c;
/** 2^53 has 16 digits, so every shorter integer is exact. */
const SHORTEST_UNSAFE = 16;
// Spelled out, because V8 skips ahead on this pattern and not on `\d{16}`.
const LONG_NUMBER = new RegExp('\\d'.repeat(SHORTEST_UNSAFE));
const INTEGER = /^-?[1-9]\d*$/;
const COLON_FOLLOWS = /\s*:/y;

/** `JSON.parse` with a nesting limit, and with integers past 2^53 as strings of their exact digits. */
export function parseJson(text: string, ifInvalid?: string): unknown {
  const exact = LONG_NUMBER.test(text) || mayBeTooDeep(text) ? guardDepthAndIntegers(text) : text;
  try {
    return JSON.parse(exact);
  } catch {
    if (ifInvalid !== undefined) return ifInvalid;
    // The engine's message quotes the body, which does not belong in a log.
    throw new WebhookRejection('unreadable-body', text === '' ? 'The body is empty.' : 'The body is not valid JSON.');
  }
}

/** Most bodies have too few brackets to be too deep, and counting them costs far less than a scan. */
function mayBeTooDeep(text: string): boolean {
  let opened = 0;
  for (const bracket of ['{', '[']) {
    for (let at = text.indexOf(bracket); at !== -1; at = text.indexOf(bracket, at + 1)) {
      if (++opened > MAX_DEPTH) return true;
    }
  }
  return false;
}

/** One pass over what lies outside strings. Gives the text with its unsafe integers quoted. */
function guardDepthAndIntegers(text: string): string {
  let quoted = '';
  let copiedTo = 0;
  let depth = 0;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) {
      at = endOfString(text, at);
    } else if (code === 0x7b || code === 0x5b) {
      if (++depth > MAX_DEPTH) {
        throw new WebhookRejection('unreadable-body', `The JSON is nested more than ${MAX_DEPTH} levels deep.`);
      }
    } else if (code === 0x7d || code === 0x5d) {
      depth--;
    } else if (isDigitOrMinus(code)) {
      const end = endOfNumber(text, at);
      if (end - at >= SHORTEST_UNSAFE && isUnsafeInteger(text, at, end)) {
        quoted += `${text.slice(copiedTo, at)}"${text.slice(at, end)}"`;
        copiedTo = end;
      }
      at = end - 1;
    }
  }
  return copiedTo === 0 ? text : quoted + text.slice(copiedTo);
}

function endOfString(text: string, start: number): number {
  for (let end = text.indexOf('"', start + 1); end !== -1; end = text.indexOf('"', end + 1)) {
    let before = end - 1;
    while (text.charCodeAt(before) === BACKSLASH) before--;
    if ((end - before) % 2 === 1) return end;
  }
  return text.length;
}

function isDigitOrMinus(code: number): boolean {
  return (code >= 0x30 && code <= 0x39) || code === 0x2d;
}

function endOfNumber(text: string, start: number): number {
  let end = start + 1;
  for (; end < text.length; end++) {
    const code = text.charCodeAt(end);
    const isFractionOrExponent = code === 0x2e || code === 0x65 || code === 0x45 || code === 0x2b;
    if (!isDigitOrMinus(code) && !isFractionOrExponent) break;
  }
  return end;
}

function isUnsafeInteger(text: string, start: number, end: number): boolean {
  const literal = text.slice(start, end);
  // Quoting a number that stands where a key belongs would turn broken JSON into valid JSON.
  COLON_FOLLOWS.lastIndex = end;
  return INTEGER.test(literal) && !Number.isSafeInteger(Number(literal)) && !COLON_FOLLOWS.test(text);
}
