import { toMs } from '../../common/duration.js';
import type { ActivityBucket } from '../../monitoring/activity.js';
import { ActivityQuery, type Range } from './dtos.js';
import { route } from './route.js';
import { ACTIVITY, SESSION, STATS } from './view-schemas.js';
import type { ActivityPoint, ActivityView, AdminSession, SideActivity } from './views.js';

const BUCKETS: Record<Range, string> = { '1h': '1m', '24h': '30m', '7d': '3h', '30d': '12h' };

function pointFrom({ at, totals }: ActivityBucket): ActivityPoint {
  const total = (metric: string): number => totals[metric] ?? 0;
  const side = (name: string, success: string): SideActivity => ({
    succeeded: total(`${name}.${success}`),
    retried: total(`${name}.retrying`),
    failed: total(`${name}.failed`),
    backlogAgeMs: total(`${name}.backlog-age`),
  });
  return {
    at,
    events: { ...side('event', 'processed'), received: total('event.received'), rejected: total('event.rejected') },
    deliveries: side('delivery', 'succeeded'),
  };
}

export const OVERVIEW_ROUTES = [
  route('GET /session', {
    name: 'overview.session',
    summary: 'Say who is asking, and what this app has to show',
    portal: true,
    output: SESSION,
    async handle({ viewer, events, outbound }): Promise<AdminSession> {
      const isOperator = viewer.tenant === null;
      return {
        ...viewer,
        receiving: isOperator && (await events.sources()).length > 0,
        sending: outbound !== undefined,
        profiles: isOperator ? Object.keys(outbound?.options.profiles ?? {}) : [],
      };
    },
  }),
  route('GET /stats', {
    name: 'overview.stats',
    summary: 'Count by status, up to countLimit, and give the age of the oldest due work',
    output: STATS,
    handle: ({ monitor }) => monitor.stats(),
  }),
  route('GET /activity', {
    name: 'overview.activity',
    summary: 'Give volume, failures and backlog age over time',
    input: ActivityQuery,
    output: ACTIVITY,
    async handle({ monitor, input: { range = '24h' } }): Promise<ActivityView> {
      const bucketMs = toMs(BUCKETS[range]);
      return { bucketMs, points: (await monitor.activity.read(bucketMs, toMs(range) / bucketMs)).map(pointFrom) };
    },
  }),
];
