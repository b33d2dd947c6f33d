/** The parts of node-postgres's interface for custom queries that are used here. */
interface Wire {
  parse(statement: { text: string }): void;
  bind(portal: object): void;
  execute(portal: object): void;
}

interface Query {
  name?: string;
  requiresPreparation(): boolean;
  prepare(wire: Wire): void;
  handleCommandComplete(message: unknown, wire: Wire): void;
}

interface Result {
  rows: unknown[];
  rowCount: number | null;
}

export interface QueryingClient {
  readonly constructor: { Query: new (text: string, values: unknown[]) => Query };
  query(query: Query, done: (error: Error | null, result: Result) => void): void;
}

/** Gives no row. Outside a transaction block, `SET LOCAL` would put a warning in the server's log. */
function turningOff(settings: readonly string[]): string {
  return `SELECT WHERE ${settings.map((name) => `set_config('${name}', 'off', true) IS NULL`).join(' OR ')}`;
}

/**
 * Runs one statement with some of the planner's settings off. They travel in the same packet and the same implicit
 * transaction, so they cost no round trip, and a pooler cannot hand them to another client.
 */
export function queryWithout(
  settings: readonly string[],
  client: QueryingClient,
  text: string,
  values: unknown[],
): Promise<Result> {
  const query = new client.constructor.Query(text, values);
  const { prepare, handleCommandComplete } = query;
  // Still unnamed to the server. Without a name, OpenTelemetry's SQL commenter would swap the query for a plain copy.
  query.name = '';
  query.requiresPreparation = (): boolean => true;
  query.prepare = (wire): void => {
    wire.parse({ text: turningOff(settings) });
    wire.bind({});
    wire.execute({});
    prepare.call(query, wire);
  };
  // The first answer is the settings'.
  query.handleCommandComplete = (): void => void (query.handleCommandComplete = handleCommandComplete);
  return new Promise((resolve, reject) =>
    client.query(query, (error, result) => (error ? reject(error) : resolve(result))),
  );
}
