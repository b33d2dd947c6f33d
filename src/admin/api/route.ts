import type { ProcessedEventsRepository } from '../../handling/processed-events.repository.js';
import type { WebhookMonitor } from '../../monitoring/webhook-monitor.js';
import type { OutboundSettings } from '../../options/settings.js';
import type { WebhookDeliveries } from '../../sending/deliveries/webhook-deliveries.js';
import type { WebhookEndpoints } from '../../sending/endpoints/webhook-endpoints.js';
import type { Viewer } from '../access.js';
import { Refusal } from '../refusal.js';
import type { Dto } from './fields.js';
import type { Schema } from './json-schema.js';

type Method = 'GET' | 'POST' | 'PATCH' | 'DELETE';

export interface Services {
  readonly events: ProcessedEventsRepository;
  readonly endpoints: WebhookEndpoints;
  readonly deliveries: WebhookDeliveries;
  readonly monitor: WebhookMonitor;
  readonly outbound: OutboundSettings | undefined;
}

/** One request. For a tenant, the events, endpoints and deliveries are already confined to it. */
export interface Call<Input> extends Services {
  readonly viewer: Viewer;
  /** The path's parameter. */
  readonly id: string;
  /** The checked query of a GET, or body of anything else. */
  readonly input: Input;
  readonly path: string;
  readonly maxEndpoints: number;
  readonly onProgress: (done: number) => void;
}

interface Definition<Input> {
  /** The operation's id, and the `action` of `admin.action`. */
  readonly name: string;
  readonly summary: string;
  /** Open to tenants. Otherwise only operators have it. */
  readonly portal?: boolean;
  /** Needs the `outbound` option. */
  readonly sending?: boolean;
  /** Acts on all that its input matches, and reports progress. */
  readonly bulk?: boolean;
  readonly input?: Dto<Input>;
  readonly output?: Schema;
  readonly status?: number;
  handle(call: Call<Input>): Promise<object | void> | object;
}

export interface Route extends Definition<object> {
  readonly method: Method;
  readonly path: string;
  readonly parameter: string | undefined;
  readonly status: number;
}

export function route<Input extends object>(line: `${Method} /${string}`, definition: Definition<Input>): Route {
  const [method, path] = line.split(' ') as [Method, string];
  return { method, path, parameter: /:(\w+)/.exec(path)?.[1], status: definition.output ? 200 : 204, ...definition };
}

export function forSendingPortal(routes: readonly Route[]): Route[] {
  return routes.map((each) => ({ ...each, portal: true, sending: true }));
}

export function noSuch(thing: string): never {
  throw new Refusal(404, `There is no such ${thing}.`);
}
