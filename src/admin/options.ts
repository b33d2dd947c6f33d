import type { FactoryProvider, ModuleMetadata } from '@nestjs/common';
import type { IncomingHttpHeaders } from 'node:http';
import { CheckedElsewhere, CountRule, isListOf, Rule } from '../common/validation.js';

export const DEFAULT_PATH = 'webhooks/admin';
export const DEFAULT_MAX_ENDPOINTS = 20;

/** Express's or Fastify's request. Annotate the parameter of `authorize` to use a type of your own. */
export interface AdminRequest {
  readonly method: string;
  readonly url: string;
  readonly headers: IncomingHttpHeaders;
  /** What the app's guards or middleware left there. */
  readonly user?: unknown;
}

/** Who is asking: an operator, who sees everything, or a customer, who sees one tenant's portal. */
export type AdminAccess =
  | false
  | { actor: string; operator: true; tenant?: never; readOnly?: boolean }
  | { actor: string; tenant: string; operator?: never; readOnly?: boolean };

export interface WebhooksAdminOptions<Request = AdminRequest> {
  /** Where the dashboard is, under the app's global prefix. Default `'webhooks/admin'`. */
  path?: string;
  /** Runs for every request. Anything but a well-formed grant is a refusal. */
  authorize(request: Request): AdminAccess | Promise<AdminAccess>;
  /** Makes a refusal a 401 with this `WWW-Authenticate` value, such as `'Basic realm="Webhooks"'`, instead of a 403. */
  challenge?: string;
  /** Other origins whose pages may call the API and frame the dashboard, such as `['https://app.example.com']`. */
  trustedOrigins?: readonly string[];
  /** How many endpoints a tenant may have before the portal refuses another. Default 20. */
  maxEndpoints?: number;
  /** Applied to every route, for example `[Public()]`. */
  routeDecorators?: readonly MethodDecorator[];
}

export interface WebhooksAdminAsyncOptions<Request = AdminRequest>
  extends
    Pick<ModuleMetadata, 'imports'>,
    Pick<FactoryProvider<Omit<WebhooksAdminOptions<Request>, 'routeDecorators'>>, 'useFactory' | 'inject'>,
    Pick<WebhooksAdminOptions, 'path' | 'routeDecorators'> {}

const isText = (pattern: RegExp) => (value: unknown) => typeof value === 'string' && pattern.test(value);
const isFunction = (value: unknown): boolean => typeof value === 'function';
const isOrigin = (value: unknown): boolean =>
  isText(/^https?:\/\/[\w.:[\]-]+$/)(value) && URL.parse(value as string)?.origin === value;

const PathRule = (): PropertyDecorator =>
  Rule(isText(/^[^\s?#*()]*$/), "a path without wildcards, such as 'admin/webhooks'");

export class AdminRules {
  @PathRule() path?: unknown;
  @Rule(isFunction, 'a function that says who may come in: the dashboard has no open mode', true) authorize?: unknown;
  @Rule(isText(/^[ -~]+$/), `a WWW-Authenticate value, such as 'Basic realm="Webhooks"'`) challenge?: unknown;
  @Rule(
    (value) => isListOf(value, isOrigin, 100),
    "a list of origins with no path, such as ['https://app.example.com']",
  )
  trustedOrigins?: unknown;
  @CountRule(999) maxEndpoints?: unknown;
  @Rule(() => false, 'beside useFactory, not in its result: it is needed before injection') routeDecorators?: unknown;
}

export class AsyncAdminRules {
  @PathRule() path?: unknown;
  @Rule((value) => isListOf(value, isFunction, 100), 'a list of decorators, such as [Public()]')
  routeDecorators?: unknown;
  @Rule(isFunction, 'a function that gives { authorize }', true) useFactory?: unknown;
  @CheckedElsewhere() imports?: unknown;
  @CheckedElsewhere() inject?: unknown;
}
