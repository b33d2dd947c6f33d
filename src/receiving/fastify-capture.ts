import type { IncomingMessage, ServerResponse } from 'node:http';
import { messageOf } from '../common/errors.js';
import type { Settings } from '../options/settings.js';
import { BodyRecorder } from './body-recorder.js';
import { EXCHANGE, type Exchange, type HostRequest } from './exchange.js';
import { largestBodyLimit, type Receiver } from './receiver.js';
import { markOf, ROUTE_MARK, type RouteMark } from './route-mark.js';

const RECEIVED_URL = Symbol('hookline.received-url');
type RawRequest = IncomingMessage & { originalUrl?: string; [RECEIVED_URL]?: string };
type FastifyRequest = HostRequest & { raw: RawRequest; originalUrl: string };

interface FastifyReply {
  raw: ServerResponse;
  code(status: number): this;
  headers(headers: Record<string, string>): this;
  send(body?: string | Buffer): void;
}

type LoggerFactory = (logger: unknown, bindings: unknown, options: unknown, request: RawRequest) => unknown;

interface RouteOptions {
  url: string;
  config?: { [ROUTE_MARK]?: RouteMark };
  childLoggerFactory?: LoggerFactory;
  preParsing?: unknown;
  preValidation?: unknown;
}

/** The parts of Fastify 5 that capture relies on. */
interface FastifyApp {
  readonly childLoggerFactory: LoggerFactory;
  addHook(name: 'onRoute', hook: (route: RouteOptions) => void): void;
  route(options: RouteOptions): void;
}

export interface FastifyAdapter {
  all(path: string, handler: object): unknown;
  getInstance(): FastifyApp;
}

const BODY_HEADERS = ['content-type', 'content-length', 'content-encoding', 'transfer-encoding'] as const;
const HIDDEN = Symbol('hookline.hidden-headers');
type Hiding = FastifyRequest & { [HIDDEN]?: (string | undefined)[] };

/** Adds a reader to each webhook route. Call it before Nest registers the routes, and its result afterwards. */
export function captureOnFastify(adapter: FastifyAdapter, receiver: Receiver, settings: Settings): () => void {
  const app = adapter.getInstance();
  // Nest 11 passes on no route config for @All().
  let markOfAll: RouteMark | undefined;
  const all = adapter.all.bind(adapter);
  adapter.all = (...parameters): unknown => {
    markOfAll = markOf(parameters.at(-1) as object);
    const result = all(...parameters);
    markOfAll = undefined;
    return result;
  };

  const slashed: RouteOptions[] = [];
  const recorder = new BodyRecorder(largestBodyLimit(settings));
  app.addHook('onRoute', (route) => {
    const mark = route.config?.[ROUTE_MARK] ?? markOfAll;
    if (!mark) return;
    const source = settings.sources.get(mark.source ?? '');
    if (!/[/*?]$/.test(route.url))
      slashed.push({ ...route, config: { ...route.config, [ROUTE_MARK]: mark }, url: `${route.url}/` });

    // Middleware and the app's hooks run before any hook of the route, and may read the body. This is called earlier.
    const createLogger = route.childLoggerFactory;
    route.childLoggerFactory = function (logger, bindings, options, request): unknown {
      recorder.watch(request);
      // Middleware support overwrites the original URL with what `rewriteUrl` made of it.
      request[RECEIVED_URL] = request.originalUrl ?? request.url!;
      return (createLogger ?? app.childLoggerFactory).call(this, logger, bindings, options, request);
    };

    function capture(request: FastifyRequest, reply: FastifyReply, payload: unknown, done: () => void): void {
      // An earlier hook has piped the body into a stream for the parser. No parser will read it, so it would stall.
      if (payload !== request.raw) request.raw.unpipe();
      const exchange: Exchange = {
        receiver,
        source,
        request: request.raw,
        response: reply.raw,
        host: request,
        url: request.raw[RECEIVED_URL] ?? request.originalUrl,
        send: (status, headers, body) =>
          reply
            .code(status)
            .headers(headers)
            .send(body.length > 0 ? body : undefined),
      };
      request[EXCHANGE] = exchange;
      void receiver.capture(exchange).then((captured) => {
        if (!captured) return;
        hideBodyHeaders(request);
        done();
      });
    }
    route.preParsing = [capture, ...[route.preParsing ?? []].flat()];
    route.preValidation = [restoreBodyHeaders, ...[route.preValidation ?? []].flat()];
  });
  return () => slashed.splice(0).forEach((route) => addUnlessTaken(app, route));
}

/** A trailing slash in a provider's settings would otherwise give 404, where Express finds the route. */
function addUnlessTaken(app: FastifyApp, route: RouteOptions): void {
  try {
    app.route(route);
  } catch (error) {
    if (!/already declared/.test(messageOf(error))) throw error;
  }
}

/** Fastify parses a body whenever the headers announce one, and has no switch for a single route. */
function hideBodyHeaders(request: Hiding): void {
  const { headers } = request.raw;
  request[HIDDEN] = BODY_HEADERS.map((name) => headers[name]);
  for (const name of BODY_HEADERS) if (headers[name] !== undefined) headers[name] = undefined;
}

function restoreBodyHeaders(request: Hiding, _reply: unknown, done: () => void): void {
  request[HIDDEN]?.forEach((value, index) => {
    if (value !== undefined) request.raw.headers[BODY_HEADERS[index]!] = value;
  });
  done();
}
