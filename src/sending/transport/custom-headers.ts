import { WebhookInputError } from '../../common/errors.js';

const MAX_COUNT = 20;
const MAX_BYTES = 8_192;
const TOKEN = /^[\w!#$%&'*+.^`|~-]{1,128}$/;
const PRINTABLE = /^[\t -~]*$/;
const RESERVED =
  /^(webhook-.*|proxy-.*|content-(type|length|encoding)|host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|http2-settings|__proto__)$/;

/** An endpoint's own headers, with names in lower case. Values are often credentials, so no error shows one. */
export function checkCustomHeaders(headers: unknown): Record<string, string> {
  if (Object.prototype.toString.call(headers) !== '[object Object]') {
    throw new WebhookInputError("headers must be a plain object of strings, such as { 'x-api-key': '…' }.");
  }
  const entries = Object.entries(headers as Record<string, unknown>);
  if (entries.length > MAX_COUNT) {
    throw new WebhookInputError(`headers has ${entries.length} entries. Give at most ${MAX_COUNT}.`);
  }

  const checked: Record<string, string> = {};
  let bytes = 0;
  for (const [index, [givenName, givenValue]] of entries.entries()) {
    const name = checkName(givenName, index);
    if (Object.hasOwn(checked, name)) {
      throw new WebhookInputError(`headers has "${name}" twice, in different letter case. Give it once.`);
    }
    const value = checkValue(givenValue, name);
    bytes += name.length + value.length;
    checked[name] = value;
  }
  if (bytes > MAX_BYTES) {
    throw new WebhookInputError(`headers take ${bytes} bytes. Shorten them to at most ${MAX_BYTES} in all.`);
  }
  return checked;
}

function checkName(given: string, index: number): string {
  // A bad name is not shown either: it may be a whole "Authorization: …" line.
  if (!TOKEN.test(given)) {
    throw new WebhookInputError(
      `The name of header ${index + 1} is not valid. Use up to 128 letters, digits and hyphens, with no colon or space.`,
    );
  }
  const name = given.toLowerCase();
  if (RESERVED.test(name)) {
    throw new WebhookInputError(`The header "${name}" is reserved for the sender. Remove it or use another name.`);
  }
  return name;
}

function checkValue(given: unknown, name: string): string {
  const value = typeof given === 'string' ? given.trim() : undefined;
  if (value === undefined || !PRINTABLE.test(value)) {
    throw new WebhookInputError(
      `The value of the header "${name}" must be a string of printable ASCII on one line. Encode other text, for example in base64.`,
    );
  }
  return value;
}
