import type { ProcessedEventDetail } from '../../handling/processed-event.entity.js';
import type { Viewer } from '../access.js';

/** Who is looking, and what this app has to show. */
export interface AdminSession extends Viewer {
  receiving: boolean;
  sending: boolean;
  /** The names in `outbound.profiles`. Empty in the portal. */
  profiles: string[];
}

export interface EventView extends Omit<ProcessedEventDetail, 'rawBody'> {
  /** The request's body, read as UTF-8. */
  rawBody: string;
}

export interface SideActivity {
  succeeded: number;
  /** Attempts that failed and were given another. */
  retried: number;
  failed: number;
  /** The longest that due work had waited. */
  backlogAgeMs: number;
}

export interface ActivityPoint {
  at: Date;
  events: SideActivity & { received: number; rejected: number };
  deliveries: SideActivity;
}

export interface ActivityView {
  bucketMs: number;
  points: ActivityPoint[];
}
