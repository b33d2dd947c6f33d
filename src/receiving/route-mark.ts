import type { ExecutionContext } from '@nestjs/common';
import { NEST_METADATA } from '../handling/nest-metadata.js';

export const ROUTE_MARK = 'hookline:route';

/** Says that a route's bytes are to be captured. It names no app, because a class can serve several in turn. */
export interface RouteMark {
  /** Absent when no signature is checked. */
  readonly source: string | undefined;
  /** An ordinary route without `RawBodyInterceptor`, where the guard has to fill in the body. */
  readonly guardAlone?: boolean;
}

export function markRoute(method: object, mark: RouteMark): void {
  Reflect.defineMetadata(ROUTE_MARK, mark, method);
  const config = Reflect.getMetadata(NEST_METADATA.fastifyConfig, method) as object | undefined;
  Reflect.defineMetadata(NEST_METADATA.fastifyConfig, { ...config, [ROUTE_MARK]: mark }, method);
}

export function markOf(method: object): RouteMark | undefined {
  return Reflect.getMetadata(ROUTE_MARK, method) as RouteMark | undefined;
}

/** For a global guard: whether this route checks a webhook signature, and so needs no other authentication. */
export function isWebhookRoute(context: ExecutionContext): boolean {
  return markOf(context.getHandler())?.source !== undefined;
}
