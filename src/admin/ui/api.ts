import type { Page } from '../../database/listing.js';
import type { ProcessedEvent } from '../../handling/processed-event.entity.js';
import type { WebhookDelivery, WebhookDeliveryDetail } from '../../sending/deliveries/delivery.js';
import type { WebhookEndpoint } from '../../sending/endpoints/endpoint.js';
import type { ActivityView, EventView } from '../api/views.js';

/** A type as it is after JSON. */
type Json<T> = T extends Date ? string : T extends string ? T : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

export type { SourceState } from '../../handling/processed-events.repository.js';
export type { WebhookStats } from '../../monitoring/stats.js';
export type { AdminSession } from '../api/views.js';
export type { Page };
export type InboundEvent = Json<ProcessedEvent>;
export type EventDetail = Json<EventView>;
export type Delivery = Json<WebhookDelivery>;
export type DeliveryDetail = Json<WebhookDeliveryDetail>;
export type Endpoint = Json<WebhookEndpoint>;
export type Activity = Json<ActivityView>;
export type Query = Record<string, string | undefined>;

// Built on the origin, because fetch refuses an address that carries the page's user name and password.
export const API = `${location.origin}${location.pathname.replace(/\/$/, '')}/api`;

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status = 0,
  ) {
    super(message);
  }
}

export function withQuery(path: string, query: Query): string {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value) as string[][]));
  return search ? `${path}?${search}` : path;
}

async function send(method: string, path: string, body: object, accept: string): Promise<Response> {
  const content = method === 'GET' ? undefined : JSON.stringify(body);
  const response = await fetch(API + path, {
    method,
    headers: { accept, ...(content && { 'content-type': 'application/json' }) },
    body: content,
    redirect: 'manual',
  }).catch(() => {
    throw new ApiError('The server could not be reached. Check your connection.');
  });
  if (response.ok) return response;
  if (response.type === 'opaqueredirect') throw new ApiError('You are signed out. Reload the page to sign in.', 401);
  const { message } = Object(await response.json().catch(() => null)) as { message?: unknown };
  throw new ApiError(
    typeof message === 'string' ? message : `The server answered ${response.status}.`,
    response.status,
  );
}

export async function call<Result = void>(method: string, path: string, body = {}): Promise<Result> {
  const response = await send(method, path, body, 'application/json');
  return (response.status === 204 ? undefined : await response.json()) as Result;
}

/** Runs a bulk replay, and gives the number replayed. */
export async function replayMany(path: string, filter: object, onProgress: (done: number) => void): Promise<number> {
  const response = await send('POST', `${path}/replay`, filter, 'application/x-ndjson');
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let last: { done?: number; replayed?: number; message?: string } = {};
  let rest = '';
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split('\n');
    rest = lines.pop()!;
    for (const line of lines) last = JSON.parse(line) as typeof last;
    if (last.done !== undefined) onProgress(last.done);
  }
  if (rest) last = JSON.parse(rest) as typeof last;
  if (last.replayed === undefined) throw new ApiError(last.message ?? 'The connection was lost. The replay goes on.');
  return last.replayed;
}
