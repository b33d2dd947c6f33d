import { HttpStatus, RequestMethod } from '@nestjs/common';
import { WebhookConfigError } from '../common/errors.js';
import { NEST_METADATA } from '../handling/nest-metadata.js';
import type { Source } from '../options/settings.js';

/** What Nest's route decorators mean on a handler, which runs on the stored event and not in a request. */

const OWN_PATH = 'hookline:path';
const VERBS = ['POST', 'PUT', 'PATCH', 'DELETE', 'GET'] as const;
export type Verb = (typeof VERBS)[number];

const SET_THE_ANSWER = 'To choose the answer, make the handler inline and return a WebhookResponse.';
const WITHOUT_EFFECT = [
  [NEST_METADATA.httpCode, '@HttpCode()', SET_THE_ANSWER],
  [NEST_METADATA.headers, '@Header()', SET_THE_ANSWER],
  [NEST_METADATA.redirect, '@Redirect()', SET_THE_ANSWER],
  [NEST_METADATA.render, '@Render()', SET_THE_ANSWER],
  [NEST_METADATA.sse, '@Sse()', SET_THE_ANSWER],
  [
    NEST_METADATA.filters,
    '@UseFilters()',
    "A handler's error is stored and retried: catch it in the handler, or in the around option. For the route's errors, put the filter on the controller.",
  ],
  [NEST_METADATA.fastifySchema, '@RouteSchema()', 'Validate the payload with a DTO class or a pipe.'],
] as const;

/** Throws when a handler has a decorator that could not do what it says. */
export function refuseIdleDecorators(handler: object, label: string): void {
  for (const [key, decorator, advice] of WITHOUT_EFFECT) {
    const value: unknown = Reflect.getMetadata(key, handler);
    // A stored event is answered with 200 anyway.
    if (value === undefined || (key === NEST_METADATA.httpCode && value === HttpStatus.OK)) continue;
    throw new WebhookConfigError(`${decorator} has no effect on the handler ${label}. Remove it. ${advice}`);
  }
}

/**
 * Moves the path of a handler's `@Post()` out of Nest's sight: the request goes to a generated route instead.
 * Gives `undefined` when the handler says nothing about its route.
 */
export function takePaths(handler: object): string[] | undefined {
  if (Reflect.hasMetadata(NEST_METADATA.path, handler)) {
    Reflect.defineMetadata(OWN_PATH, Reflect.getMetadata(NEST_METADATA.path, handler), handler);
    Reflect.deleteMetadata(NEST_METADATA.path, handler);
  }
  if (Reflect.hasMetadata(OWN_PATH, handler)) return pathsIn(handler, OWN_PATH);
  const keys = [NEST_METADATA.version, NEST_METADATA.fastifyConfig, NEST_METADATA.fastifyConstraints];
  return keys.some((key) => Reflect.hasMetadata(key, handler)) ? [''] : undefined;
}

export function pathsIn(method: object, key: string): string[] {
  return [Reflect.getMetadata(key, method) as string | string[]].flat().map((path) => path.replace(/^\/+|\/+$/g, ''));
}

export function verbOf(method: object): string {
  return RequestMethod[
    (Reflect.getMetadata(NEST_METADATA.method, method) as number | undefined) ?? RequestMethod.POST
  ]!;
}

/** The verbs of a handler's route: first the one it names, then those that come with it, as a handshake's GET does. */
export function verbsFor(handler: object, source: Source, label: string): Verb[] {
  const named = verbOf(handler);
  if (named === 'ALL') return [...VERBS];
  const verb = VERBS.find((each) => each === named);
  if (!verb) {
    throw new WebhookConfigError(
      `The handler ${label} asks for ${named} requests. Use @Post(), @Put(), @Patch(), @Delete(), @Get() or @All().`,
    );
  }
  const usual: readonly Verb[] = source.scheme.methods;
  return usual.includes(verb) ? [...new Set([verb, ...usual])] : [verb];
}

/** Marks such as `@Public()` and `@Version()` beside a handler's `@Post()` are meant for its route. */
export function isForRoute(key: unknown): boolean {
  const { version, fastifyConfig, fastifyConstraints } = NEST_METADATA;
  return (
    [version, fastifyConfig, fastifyConstraints].some((each) => each === key) ||
    !/^(__.*__|method|hookline:.*)$/.test(String(key))
  );
}
