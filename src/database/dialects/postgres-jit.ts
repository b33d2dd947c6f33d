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
const JIT_OFF = "SELECT WHERE set_config('jit', 'off', true) IS NULL";

/**
 * Runs one statement with JIT compilation off. The setting travels in the same packet and the same implicit transaction,
 * so it costs no round trip, and a pooler cannot hand it to another client.
 */
export function queryWithoutJit(client: QueryingClient, text: string, values: unknown[]): Promise<Result> {
  const query = new client.constructor.Query(text, values);
  const { prepare, handleCommandComplete } = query;
  // Still unnamed to the server. Without a name, OpenTelemetry's SQL commenter would swap the query for a plain copy.
  query.name = '';
  query.requiresPreparation = (): boolean => true;
  query.prepare = (wire): void => {
    wire.parse({ text: JIT_OFF });
    wire.bind({});
    wire.execute({});
    prepare.call(query, wire);
  };
  // The first answer is the setting's.
  query.handleCommandComplete = (): void => void (query.handleCommandComplete = handleCommandComplete);
  return new Promise((resolve, reject) =>
    client.query(query, (error, result) => (error ? reject(error) : resolve(result))),
  );
}
