import { readFileSync } from 'node:fs';

const read = (path: string) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8').replaceAll('\r\n', '\n');

/** The docs show the very code that the tests run. */
export function expectPageToShow(page: string, file: string) {
  expect(read(page)).toContain(`\`\`\`ts\n${read(file)}\`\`\``);
}
