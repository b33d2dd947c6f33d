import type { ComponentChildren, VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { withQuery, type Page, type Query } from '../api.js';
import { useData, useSession, type Loaded } from '../data.js';
import { capitalised } from '../format.js';
import { go, linkTo } from '../location.js';
import { Loading, Notice } from './states.js';

const PERIODS = { 'Last hour': 1, 'Last 24 hours': 24, 'Last 7 days': 7 * 24, 'Last 30 days': 30 * 24 };

export interface Listing<Row> {
  path: string;
  /** As in the page's address. */
  query: Query;
  /** As the API takes it. */
  filter: Query;
  page: Loaded<Page<Row>>;
  cursors: readonly string[];
  setCursors: (cursors: readonly string[]) => void;
}

/** State that goes back to `initial` when `key` changes. */
export function useStateFor<State>(key: string, initial: State): [State, (state: State) => void] {
  const [kept, setKept] = useState({ key, state: initial });
  return [kept.key === key ? kept.state : initial, (state) => setKept({ key, state })];
}

export function useListing<Row>(path: string, query: Query, isBusy?: (row: Row) => boolean): Listing<Row> {
  const key = withQuery(path, query);
  const filter = useMemo(() => {
    const { hours, ...rest } = query;
    const since = new Date(Date.now() - Number(hours) * 3_600_000).toJSON() as string | null;
    return Object.fromEntries(Object.entries({ ...rest, ...(since && { since }) }).filter(([, value]) => value));
  }, [key]);
  const [cursors, setCursors] = useStateFor<readonly string[]>(key, []);
  const page = useData<Page<Row>>(
    withQuery(path, { ...filter, cursor: cursors.at(-1) }),
    isBusy && (({ items }) => items.some(isBusy)),
  );
  return { path, query, filter, page, cursors, setCursors };
}

interface ControlProps {
  of: Pick<Listing<unknown>, 'path' | 'query'>;
  name: string;
  label: string;
}

/** `options` are labels and their values. */
export function Choice({
  of,
  name,
  label,
  options,
}: ControlProps & { options: readonly (readonly [string, string])[] }): VNode {
  return (
    <select
      aria-label={label}
      value={of.query[name] ?? ''}
      onChange={(event) => go(of.path, { ...of.query, [name]: event.currentTarget.value })}
    >
      <option value="">Any {label.toLowerCase()}</option>
      {options.map(([text, value]) => (
        <option key={value} value={value}>
          {text}
        </option>
      ))}
    </select>
  );
}

export function TextFilter({ of, name, label }: ControlProps): VNode {
  // Held here, so that a refresh of the list does not undo typing.
  const [text, setText] = useStateFor(of.query[name] ?? '', of.query[name] ?? '');
  function apply(value: string): void {
    setText(value.trim());
    go(of.path, { ...of.query, [name]: value.trim() });
  }
  return (
    <input
      type="text"
      aria-label={label}
      placeholder={label}
      spellcheck={false}
      autocapitalize="off"
      value={text}
      onInput={(event) => setText(event.currentTarget.value)}
      onChange={(event) => apply(event.currentTarget.value)}
    />
  );
}

interface FiltersProps extends Pick<ControlProps, 'of'> {
  statuses: readonly string[];
  children?: ComponentChildren;
}

export function Filters({ of, statuses, children }: FiltersProps): VNode {
  const isOperator = useSession().tenant === null;
  return (
    <div class="filters" role="group" aria-label="Filters">
      <Choice of={of} name="status" label="Status" options={statuses.map((each) => [capitalised(each), each])} />
      {children}
      <TextFilter of={of} name="type" label="Type, or prefix*" />
      {isOperator && <TextFilter of={of} name="tenant" label="Tenant" />}
      {Object.keys(of.query).length > 0 && <a href={linkTo(of.path)}>Clear</a>}
    </div>
  );
}

export function PeriodFilter({ of }: Pick<ControlProps, 'of'>): VNode {
  const options = Object.entries(PERIODS).map(([text, hours]) => [text, String(hours)] as const);
  return <Choice of={of} name="hours" label="Time" options={options} />;
}

interface ResultsProps<Row> {
  of: Listing<Row>;
  /** For when there are none at all, not only none that match. */
  empty: VNode;
  children: (rows: Row[]) => ComponentChildren;
}

export function Results<Row>({ of, empty, children }: ResultsProps<Row>): VNode {
  const { path, filter, page, cursors, setCursors } = of;
  const noMatch = (
    <Notice title="Nothing matches" action={<a href={linkTo(path)}>Clear the filters</a>}>
      Try a longer time or fewer filters. An id must be given in full.
    </Notice>
  );
  const next = page.data?.nextCursor;
  function turnTo(wanted: readonly string[]): void {
    setCursors(wanted);
    scrollTo(0, 0);
  }
  return (
    <div class="card">
      <Loading of={page}>
        {({ items }) => (items.length > 0 ? children(items) : Object.keys(filter).length > 0 ? noMatch : empty)}
      </Loading>
      {(next || cursors.length > 0) && (
        <footer>
          <span>Page {cursors.length + 1}</span>
          <button disabled={cursors.length === 0} onClick={() => turnTo(cursors.slice(0, -1))}>
            Newer
          </button>
          <button disabled={!next} onClick={() => turnTo([...cursors, next!])}>
            Older
          </button>
        </footer>
      )}
    </div>
  );
}
