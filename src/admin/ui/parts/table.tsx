import type { ComponentChildren, VNode } from 'preact';

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** `main` holds the row's link; `wide` takes the spare room; `minor` is dropped on a narrow screen. */
  kind?: 'main' | 'wide' | 'minor' | 'badge' | 'end';
}

export interface Ticked {
  id: string;
  status: string;
}

/** The rows as they were when ticked: the list moves on as new ones arrive, and the choice must not. */
export interface Selection {
  ticked: readonly Ticked[];
  set: (ticked: readonly Ticked[]) => void;
}

interface TableProps<Row> {
  rows: readonly Row[];
  columns: readonly (Column<Row> | false)[];
  selection?: Selection;
}

/** The whole row follows its link, for a mouse or a finger. The link itself serves the keyboard. */
function followLink(event: MouseEvent): void {
  if ((event.target as Element).closest('a, label') || String(getSelection())) return;
  (event.currentTarget as Element).querySelector<HTMLAnchorElement>('.is-main a')?.click();
}

export function Table<Row extends Ticked>({ rows, columns, selection }: TableProps<Row>): VNode {
  const shown = columns.filter((column) => column !== false);

  function tick(label: string, these: readonly Row[]): VNode {
    const { ticked, set } = selection!;
    const others = ticked.filter(({ id }) => !these.some((row) => row.id === id));
    const checked = ticked.length - others.length === these.length;
    return (
      <label>
        <input
          type="checkbox"
          aria-label={label}
          checked={checked}
          onChange={() => set(checked ? others : [...others, ...these])}
        />
      </label>
    );
  }

  return (
    <table>
      <thead>
        <tr>
          {selection && <th class="tick">{tick('Select all on this page', rows)}</th>}
          {shown.map(({ title, kind }) => (
            <th key={title} class={kind && `is-${kind}`} scope="col">
              {title}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={row.id} onClick={followLink}>
            {selection && <td class="tick">{tick(`Select ${row.id}`, [row])}</td>}
            {shown.map(({ title, kind, cell }) => (
              <td key={title} class={kind && `is-${kind}`}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
