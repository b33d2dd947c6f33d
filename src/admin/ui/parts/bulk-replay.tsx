import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { replayMany, withQuery, type Query } from '../api.js';
import { useSession } from '../data.js';
import { count, exact, plural } from '../format.js';
import { DialogAction } from './actions.js';
import { Facts } from './content.js';
import { useStateFor, type Listing } from './listing.js';
import type { Selection, Ticked } from './table.js';

type Noun = readonly [one: string, many: string];

export function useSelection({ path, query, cursors }: Listing<Ticked>): Selection | undefined {
  const [ticked, set] = useStateFor<readonly Ticked[]>(`${withQuery(path, query)} ${cursors.length}`, []);
  return useSession().readOnly ? undefined : { ticked, set };
}

interface BulkReplayProps {
  of: Listing<Ticked>;
  selection: Selection | undefined;
  noun: Noun;
  /** What a replay does, for someone about to confirm it. */
  effect: string;
}

/** Replays the ticked rows or, with none ticked, all that the filters match. */
export function BulkReplay({ of, selection, noun, effect }: BulkReplayProps): VNode | null {
  const [done, setDone] = useState<number>();
  const { search, status = 'failed', ...rest } = of.filter;
  const ticked = selection?.ticked ?? [];
  // Held ones are sent by enabling their endpoint, and a search is not a filter that a replay takes.
  if (ticked.length === 0 && (search || status === 'held')) return null;

  // A replay takes one status at a time.
  const filters =
    ticked.length === 0
      ? [{ ...rest, status }]
      : [...new Set(ticked.map((row) => row.status))].map((each) => ({
          status: each,
          ids: ticked.filter((row) => row.status === each).map(({ id }) => id),
        }));

  async function run(): Promise<string> {
    let total = 0;
    setDone(0);
    try {
      for (const filter of filters) total += await replayMany(of.path, filter, (more) => setDone(total + more));
    } finally {
      setDone(undefined);
    }
    selection?.set([]);
    return total === 0 ? 'There was nothing to replay.' : `Queued ${plural(total, noun)} again.`;
  }

  return (
    <DialogAction
      icon="replay"
      label={ticked.length > 0 ? `Replay ${count(ticked.length)} selected` : `Replay all ${status}`}
      prominent={ticked.length > 0}
      title={ticked.length > 0 ? `Replay ${plural(ticked.length, noun)}?` : `Replay all ${status} ${noun[1]}?`}
      confirm="Replay"
      submit={run}
    >
      <p>{effect}</p>
      {ticked.length === 0 && <Scope filter={rest} />}
      {done !== undefined && (
        <p class="progress" role="status">
          <progress max={ticked.length || undefined} value={ticked.length ? done : undefined} />
          {count(done)} queued so far…
        </p>
      )}
    </DialogAction>
  );
}

function Scope({ filter }: { filter: Query }): VNode {
  const { source, endpointId, type, tenant, since, ...others } = filter;
  if (Object.keys(filter).length === 0) return <p>No filter is set, so this covers all that are kept.</p>;
  return (
    <Facts
      of={{ Source: source, Endpoint: endpointId, Type: type, Tenant: tenant, Since: since && exact(since), ...others }}
    />
  );
}
