import type { ComponentChildren, VNode } from 'preact';

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** `main` holds the row's link; `wide` takes the spare room; `minor` is dropped on a narrow screen. */
  kind?: 'main' | 'wide' | 'minor' | 'badge' | 'end';
}

export interface Selection {
  ids: ReadonlySet<string>;
  set: (ids: ReadonlySet<string>) => void;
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

export function Table<Row extends { id: string }>({ rows, columns, selection }: TableProps<Row>): VNode {
  const shown = columns.filter((column) => column !== false);

  function tick(label: string, ids: string[]): VNode {
    const { ids: selected, set } = selection!;
    const checked = ids.every((id) => selected.has(id));
    const toggled = checked ? [...selected].filter((id) => !ids.includes(id)) : [...selected, ...ids];
    return (
      <label>
        <input type="checkbox" aria-label={label} checked={checked} onChange={() => set(new Set(toggled))} />
      </label>
    );
  }

  return (
    <table>
      <thead>
        <tr>
          {selection && (
            <th class="tick">
              {tick(
                'Select all on this page',
                rows.map(({ id }) => id),
              )}
            </th>
          )}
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
            {selection && <td class="tick">{tick(`Select ${row.id}`, [row.id])}</td>}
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
