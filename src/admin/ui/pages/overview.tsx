import type { VNode } from 'preact';
import { call, withQuery, type Activity, type Page, type SourceState, type WebhookStats } from '../api.js';
import { useData, useSession } from '../data.js';
import { capped, duration } from '../format.js';
import { linkTo, type Place } from '../location.js';
import { Action } from '../parts/actions.js';
import { Chart, type Series } from '../parts/chart.js';
import { Badge, Card, Heading } from '../parts/content.js';
import { Loading, Notice } from '../parts/states.js';

const RANGES = ['1h', '24h', '7d', '30d'];
const LATE_MS = 60_000;

type Side = 'events' | 'deliveries';

export function OverviewPage({ query: { range = '24h' } }: Place): VNode {
  const { receiving, sending } = useSession();
  const stats = useData<WebhookStats>('/stats');
  const activity = useData<Activity>(withQuery('/activity', { range }));
  const side = (name: Side, title: string): VNode => (
    <section class="side-summary" aria-label={title}>
      <h2>{title}</h2>
      <Loading of={stats}>{(data) => <Figures side={name} stats={data} />}</Loading>
      <Loading of={activity} quiet>
        {(data) => <Charts side={name} activity={data} />}
      </Loading>
    </section>
  );

  return (
    <>
      <Heading title="Overview">
        <nav class="segments" aria-label="Time range of the charts">
          {RANGES.map((each) => (
            <a key={each} href={linkTo('/overview', { range: each })} aria-current={each === range}>
              {each}
            </a>
          ))}
        </nav>
      </Heading>
      {receiving && side('events', 'Receiving')}
      {sending && side('deliveries', 'Sending')}
      {receiving && <Sources />}
      {!receiving && !sending && (
        <Notice title="Nothing is set up yet">
          Give WebhooksModule <code>sources</code> to receive webhooks, or <code>outbound</code> to send them.
        </Notice>
      )}
    </>
  );
}

function Figures({ side, stats }: { side: Side; stats: WebhookStats }): VNode {
  const counts: Record<string, number> = stats[side];
  const { oldestDueMs } = stats[side];
  const figure = (label: string, status: string, tone?: string): VNode => (
    <a href={linkTo(`/${side}`, { status })} class={counts[status] ? tone : undefined}>
      {label} <strong>{capped(counts[status]!, stats.countLimit)}</strong>
    </a>
  );
  return (
    <div class="figures card">
      {side === 'events' ? figure('Processed', 'processed') : figure('Succeeded', 'succeeded')}
      {figure('Failed', 'failed', 'bad')}
      {figure('Pending', 'pending')}
      {side === 'events' ? figure('Ignored', 'ignored') : figure('Held', 'held', 'warn')}
      <a href={linkTo(`/${side}`, { status: 'pending' })} class={oldestDueMs > LATE_MS ? 'warn' : undefined}>
        Oldest due <strong>{oldestDueMs > 0 ? duration(oldestDueMs) : 'None'}</strong>
      </a>
    </div>
  );
}

function Charts({ side, activity: { points } }: { side: Side; activity: Activity }): VNode {
  const times = points.map(({ at }) => at);
  const series = (label: string, tone: Series['tone'], key: keyof (typeof points)[0]['events']): Series => ({
    label,
    tone,
    values: points.map((point) => (point[side] as Record<string, number>)[key]!),
  });
  const inbound = side === 'events';
  const volume = inbound ? series('Received', 'accent', 'received') : series('Delivered', 'accent', 'succeeded');
  const failures = [series('Failed', 'bad', 'failed'), series('Retried', 'warn', 'retried')];
  if (inbound) failures.push(series('Refused', 'muted', 'rejected'));
  const backlog = series('Longest wait', 'good', 'backlogAgeMs');
  return (
    <div class="charts">
      <Chart title="Volume" times={times} series={[volume]} empty="No traffic in this time" />
      <Chart title="Failures" times={times} series={failures} empty="No failures" />
      <Chart title="Backlog age" times={times} series={[backlog]} ages empty="No backlog" />
    </div>
  );
}

function Sources(): VNode {
  const sources = useData<Page<SourceState>>('/sources');
  async function toggle({ name, paused }: SourceState): Promise<string> {
    await call('POST', `/sources/${encodeURIComponent(name)}/${paused ? 'resume' : 'pause'}`);
    return paused ? `Resumed ${name}.` : `Paused ${name}. Its events are still stored.`;
  }
  return (
    <Card title="Sources" aside={<small>A paused source stores events and handles them later.</small>}>
      <Loading of={sources} quiet>
        {({ items }) => (
          <ul class="rows">
            {items.map((source) => (
              <li key={source.name}>
                <a href={linkTo('/events', { source: source.name })}>{source.name}</a>
                <Badge status={source.paused ? 'paused' : 'running'} />
                <Action label={source.paused ? 'Resume' : 'Pause'} run={() => toggle(source)} />
              </li>
            ))}
          </ul>
        )}
      </Loading>
    </Card>
  );
}
