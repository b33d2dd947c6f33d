/** Lists that only grow are stored as JSON lines, so that SQL can append without reading them. */
export function toJsonLine(value: unknown): string {
  return `${JSON.stringify(value)}\n`;
}

export function fromJsonLines<Item>(text: string | null): Item[] {
  return !text
    ? []
    : text
        .trimEnd()
        .split('\n')
        .map((line) => JSON.parse(line) as Item);
}
