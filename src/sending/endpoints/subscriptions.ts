import { chunks, distinct, groupBy } from '../../common/collections.js';
import { keyOf } from '../../common/keys.js';
import { isWildcard } from '../../common/type-patterns.js';
import type { Session } from '../../database/session.js';
import { sql, startsWith, type Sql } from '../../database/sql.js';

/** One row for each of an endpoint's patterns. `topic` is tenant and type, or tenant alone for a wildcard. */
export interface Subscriber {
  topic: string;
  endpoint_id: string;
  pattern: string;
  disabled: number;
}

export interface Addressed {
  readonly tenant: string | undefined;
  readonly type: string;
}

function topicOf(tenant: string | null | undefined, pattern: string): string {
  return keyOf(tenant ?? null, isWildcard(pattern) ? '*' : pattern);
}

export async function subscribe(
  session: Session,
  endpoint: { id: string; tenant: string | null; status: string },
  patterns: readonly string[],
): Promise<void> {
  const table = session.dialect.tables.subscriptions;
  await session.run(sql`DELETE FROM ${table} WHERE endpoint_id = ${endpoint.id}`);
  await session.dialect.insert<string>(session, {
    table,
    items: patterns,
    columns: {
      topic: ['text', (pattern) => topicOf(endpoint.tenant, pattern)],
      endpoint_id: ['text', () => endpoint.id],
      pattern: ['text', (pattern) => pattern],
      disabled: ['integer', () => Number(endpoint.status === 'disabled')],
    },
  });
}

/** Reads what these events need, and gives a function from each of them to its endpoints. */
export async function findSubscribers(
  session: Session,
  events: readonly Addressed[],
): Promise<(event: Addressed) => Subscriber[]> {
  const { dialect } = session;
  const nameOf = ({ tenant = '', type }: Addressed): string => `${tenant}\0${type}`;
  const wanted = new Map<string, { topics: string[]; subscribers?: Subscriber[] }>();
  for (const event of events) {
    const { tenant, type } = event;
    const name = nameOf(event);
    if (!wanted.has(name)) wanted.set(name, { topics: [topicOf(tenant, type), topicOf(tenant, '*')] });
  }

  const rows: Subscriber[][] = [];
  for (const topics of chunks(distinct([...wanted.values()].flatMap((each) => each.topics)), 1_000)) {
    rows.push(
      await session.rows<Subscriber>(
        sql`SELECT topic, endpoint_id, pattern, disabled FROM ${dialect.tables.subscriptions} WHERE ${dialect.isIn('topic', topics)}`,
      ),
    );
  }
  const byTopic = new Map(
    [...groupBy(rows.flat(), (row) => row.topic)].map(([topic, ofTopic]) => [topic, matcherOf(ofTopic)]),
  );
  return (event) => {
    const entry = wanted.get(nameOf(event))!;
    if (entry.subscribers) return entry.subscribers;
    const matching = entry.topics.flatMap((topic) => byTopic.get(topic)?.(event.type) ?? []);
    return (entry.subscribers = [...new Map(matching.map((row) => [row.endpoint_id, row])).values()]);
  };
}

/** Looks a type up by its prefixes. Trying each of many types on each of many patterns would freeze the process. */
function matcherOf(rows: readonly Subscriber[]): (type: string) => Subscriber[] {
  const byPattern = groupBy(rows, (row) => row.pattern);
  const lengths = distinct([...byPattern.keys()].filter(isWildcard).map((pattern) => pattern.length - 1));
  return (type) =>
    [type, ...lengths.map((length) => `${type.slice(0, length)}*`)].flatMap((pattern) => byPattern.get(pattern) ?? []);
}

/** A condition on the endpoints table: it gets this type or, for a prefix, some type that has it. */
export function subscribesTo(dialect: Session['dialect'], type: string): Sql {
  const patterns = [type, ...Array.from({ length: type.length + 1 }, (_, length) => `${type.slice(0, length)}*`)];
  const orNarrower = isWildcard(type) ? sql`OR ${startsWith('pattern', type.slice(0, -1))}` : sql``;
  return sql`id IN (SELECT endpoint_id FROM ${dialect.tables.subscriptions} WHERE ${dialect.isIn('pattern', patterns)} ${orNarrower})`;
}
