import type { ComponentChildren, VNode } from 'preact';
import { useMemo, useState } from 'preact/hooks';
import { capitalised, count, exact, relative } from '../format.js';
import { CopyButton } from './actions.js';

const TONES: Record<string, string> = {
  succeeded: 'good',
  processed: 'good',
  healthy: 'good',
  running: 'good',
  pending: 'info',
  retrying: 'warn',
  held: 'warn',
  paused: 'warn',
  failing: 'bad',
  failed: 'bad',
};

export function Badge({ status }: { status: string }): VNode {
  return <span class={`badge ${TONES[status] ?? ''}`}>{capitalised(status)}</span>;
}

export function WorkBadge({ of }: { of: { status: string; lastError: string | null; discarded?: boolean } }): VNode {
  if (of.status === 'ignored' && of.discarded) return <Badge status="discarded" />;
  return <Badge status={of.status === 'pending' && of.lastError ? 'retrying' : of.status} />;
}

export function Time({ at }: { at: string }): VNode {
  return (
    <time dateTime={at} title={exact(at)}>
      {relative(at)}
    </time>
  );
}

export function Id({ value, what }: { value: string; what: string }): VNode {
  return (
    <span class="id">
      <code>{value}</code>
      <CopyButton text={value} what={what} />
    </span>
  );
}

interface HeadingProps {
  title: string;
  lead?: ComponentChildren;
  back?: readonly [label: string, href: string];
  badge?: VNode;
  children?: ComponentChildren;
}

export function Heading({ title, lead, back, badge, children }: HeadingProps): VNode {
  return (
    <header class="heading">
      <div>
        {back && <a href={back[1]}>‹ {back[0]}</a>}
        <div class="title">
          <h1>{title}</h1>
          {badge}
        </div>
        {lead && <p>{lead}</p>}
      </div>
      <div class="buttons">{children}</div>
    </header>
  );
}

export function Card({
  title,
  aside,
  children,
}: {
  title: string;
  aside?: ComponentChildren;
  children: ComponentChildren;
}): VNode {
  return (
    <section class="card" aria-label={title}>
      <header>
        <h2>{title}</h2>
        {aside}
      </header>
      {children}
    </section>
  );
}

/** Names and values. Those with no value are left out. */
export function Facts({ of, code }: { of: Record<string, ComponentChildren>; code?: boolean }): VNode {
  return (
    <dl class={code ? 'facts code' : 'facts'}>
      {Object.entries(of)
        .filter(([, value]) => value != null && value !== false)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

const SHOWN_CHARACTERS = 50_000;
const JSON_STRING = /("(?:[^"\\]|\\.)*":?)/;

function coloured(json: string): ComponentChildren {
  return json
    .split(JSON_STRING)
    .map((part, index) => (index % 2 ? <span class={part.endsWith(':') ? 'key' : 'string'}>{part}</span> : part));
}

/** Outside text, only ever as text nodes. A long one is cut until asked for, since laying it out takes seconds. */
export function Code({ text, json }: { text: string; json?: boolean }): VNode {
  const [whole, setWhole] = useState(false);
  const isLong = text.length > SHOWN_CHARACTERS;
  const shown = useMemo(
    () => (json && !isLong ? coloured(text) : text.slice(0, whole ? undefined : SHOWN_CHARACTERS)),
    [text, json, whole],
  );
  return (
    <>
      <pre tabIndex={0}>{shown}</pre>
      {isLong && !whole && (
        <footer>
          <button onClick={() => setWhole(true)}>Show all {count(text.length)} characters</button>
        </footer>
      )}
    </>
  );
}

export function Payload({ of, raw }: { of: { payload: unknown; purged: boolean }; raw?: string }): VNode {
  const [showsRaw, setShowsRaw] = useState(false);
  if (of.purged) {
    return (
      <Card title="Payload">
        <p class="remark">It was purged, so it cannot be shown or replayed.</p>
      </Card>
    );
  }
  const text = showsRaw ? raw! : JSON.stringify(of.payload, null, 2);
  const aside = (
    <div class="buttons">
      {raw !== undefined && (
        <button class="quiet" aria-pressed={showsRaw} onClick={() => setShowsRaw(!showsRaw)}>
          Raw body
        </button>
      )}
      <CopyButton text={text} what="the payload" />
    </div>
  );
  return (
    <Card title="Payload" aside={aside}>
      <Code text={text} json={!showsRaw} />
    </Card>
  );
}
