import type { ComponentChildren, VNode } from 'preact';
import { refresh, type Loaded } from '../data.js';
import { Icon } from './icon.js';

interface NoticeProps {
  title: string;
  failed?: boolean;
  action?: ComponentChildren;
  children: ComponentChildren;
}

/** Stands where content would be. */
export function Notice({ title, failed, action, children }: NoticeProps): VNode {
  return (
    <div class="notice" role={failed ? 'alert' : undefined}>
      <Icon name={failed ? 'alert' : 'empty'} />
      <h2>{title}</h2>
      <p>{children}</p>
      {action}
    </div>
  );
}

interface BannerProps {
  tone: 'bad' | 'warn' | 'info';
  title: ComponentChildren;
  children?: ComponentChildren;
}

export function Banner({ tone, title, children }: BannerProps): VNode {
  return (
    <div class={`banner ${tone}`} role="status">
      <Icon name="alert" />
      <div>
        <strong>{title}</strong>
        {children && <p>{children}</p>}
      </div>
    </div>
  );
}

interface LoadingProps<Data> {
  of: Loaded<Data>;
  /** Says nothing when the data is stale, because a neighbour will. */
  quiet?: boolean;
  children: (data: Data) => ComponentChildren;
}

export function Loading<Data>({ of: { data, error }, quiet, children }: LoadingProps<Data>): VNode {
  if (data !== undefined) {
    return (
      <>
        {error && !quiet && (
          <Banner tone="warn" title="This may be out of date">
            {error.message}
          </Banner>
        )}
        {children(data)}
      </>
    );
  }
  if (error?.status === 404) return <Notice title="Not found">{error.message}</Notice>;
  if (error) {
    return (
      <Notice failed title="This could not be loaded" action={<button onClick={refresh}>Try again</button>}>
        {error.message}
      </Notice>
    );
  }
  return (
    <div class="skeleton" role="status" aria-label="Loading">
      <i />
      <i />
      <i />
      <i />
    </div>
  );
}
