/** JSON that a text column holds in any database encoding, such as LATIN1. */
export function asciiJson(value: object): string {
  return JSON.stringify(value).replace(
    /[\x80-\uffff]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}
