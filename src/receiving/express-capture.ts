import type { ServerResponse } from 'node:http';
import type { Settings } from '../options/settings.js';
import { BodyRecorder } from './body-recorder.js';
import { CAPTURE_NOW, EXCHANGE, isCapturedFor, type Exchange, type HostRequest } from './exchange.js';
import type { ControllerRoute, ExpressApp, ExpressRequest, Layer } from './express-routes.js';
import { largestBodyLimit, type Receiver } from './receiver.js';
import type { RouteMark } from './route-mark.js';

/** Where an outer app has mounted this one. */
const BASE = Symbol('hookline.base');

type Request = ExpressRequest & HostRequest & { [BASE]?: string };

/**
 * Gets the bytes of webhook requests on Express, where any middleware may read the body or change the URL.
 *
 * Ahead of each middleware, a request that is on its way to a webhook route is read, so the app's parsers skip it.
 * That is only a forecast. What middleware reads of other requests is recorded, and the route that a request does
 * reach has the last word.
 */
export class ExpressCapture {
  /** Where a request keeps the URL that it had at the last forecast. Apps can share a router, so each has its own. */
  private readonly lastUrl = Symbol('hookline.last-url');
  private readonly webhooks: readonly ControllerRoute[];
  private readonly recorder: BodyRecorder;

  constructor(
    private readonly routes: readonly ControllerRoute[],
    private readonly receiver: Receiver,
    private readonly settings: Settings,
  ) {
    this.webhooks = routes.filter(({ mark }) => mark);
    const ordinary = new Set(routes.filter(({ mark }) => !mark).map(({ layer }) => layer.route));
    this.recorder = new BodyRecorder(largestBodyLimit(settings), (request) =>
      ordinary.has((request as ExpressRequest).route),
    );
  }

  /** Call it when Nest has registered the routes. */
  attach(app: ExpressApp): void {
    if (this.webhooks.length === 0) return;
    onEntry(app, (request) => {
      if (request.baseUrl) request[BASE] = request.baseUrl;
    });
    this.recordInOuterApps(app);

    const { stack } = app.router;
    const ordinary = new Set(this.routes.filter(({ mark }) => !mark).map(({ layer }) => layer));
    for (const { layer, mark } of this.webhooks) this.offerCapture(layer, mark!);
    for (const layer of stack.slice(0, stack.indexOf(this.webhooks.at(-1)!.layer) + 1)) {
      if (!ordinary.has(layer)) this.lookAhead(layer);
    }
  }

  /** Their parsers run before this app sees the request. */
  private recordInOuterApps(app: ExpressApp): void {
    const recordIn = (outer: ExpressApp): void => {
      onEntry(outer, (request, response) => this.record(request, response));
      this.recordInOuterApps(outer);
    };
    if (app.parent) recordIn(app.parent);
    app.on('mount', recordIn);
  }

  private record(request: Request, response: ServerResponse): void {
    const { headers } = request;
    if (headers['content-length'] ?? headers['transfer-encoding']) this.recorder.watch(request, response);
  }

  private lookAhead(layer: Layer): void {
    const handle = layer.handleRequest.bind(layer);
    layer.handleRequest = (request: Request, response, next): void => {
      if (request[EXCHANGE]) return handle(request, response, next);
      const lastUrl: unknown = Reflect.get(request, this.lastUrl);
      if (lastUrl === request.url) return handle(request, response, next);
      if (lastUrl === undefined) {
        shareShape(request, 'httpVersion');
        shareShape(response, 'sendDate');
      }
      const mark = this.forecast(request);
      if (mark) {
        void this.capture(request, response, mark).then((captured) => captured && handle(request, response, next));
      } else {
        Reflect.set(request, this.lastUrl, request.url);
        this.record(request, response);
        handle(request, response, next);
      }
    };
  }

  /** Only the route itself knows whether it takes a request, so it is left the means to make up for a wrong forecast. */
  private offerCapture(layer: Layer, mark: RouteMark): void {
    const handle = layer.handleRequest.bind(layer);
    layer.handleRequest = (request: Request, response, next): void => {
      if (!isCapturedFor(request, mark))
        request[CAPTURE_NOW] = (): Promise<boolean> => this.capture(request, response, mark);
      handle(request, response, next);
    };
  }

  /** The mark of the route that would take the request as it is now. */
  private forecast(request: Request): RouteMark | undefined {
    try {
      // Middleware that is mounted at a path sees only the rest of the URL.
      const mount = request.baseUrl?.slice(request[BASE]?.length) ?? '';
      const path = mount && request.path === '/' ? mount : mount + request.path;
      const takes = (route: ControllerRoute): boolean => route.takes(request, path);
      return this.webhooks.some(takes) ? this.routes.find(takes)?.mark : undefined;
    } catch {
      // A malformed URL is Express's to refuse, and a version extractor may need what middleware has yet to add.
      return undefined;
    }
  }

  private capture(request: Request, response: ServerResponse, mark: RouteMark): Promise<boolean> {
    const exchange: Exchange = {
      receiver: this.receiver,
      source: this.settings.sources.get(mark.source ?? ''),
      request,
      response,
      host: request,
      url: request.originalUrl,
      body: request[EXCHANGE]?.body,
      send(status, headers, body) {
        if (status !== 204) headers['content-length'] = String(Buffer.byteLength(body));
        response.writeHead(status, headers).end(body);
      },
    };
    request[EXCHANGE] = exchange;
    // Version 1 of body-parser, which apps still mount, skips a request with this flag.
    Reflect.set(request, '_body', true);
    return this.receiver.capture(exchange);
  }
}

function onEntry(app: ExpressApp, listener: (request: Request, response: ServerResponse) => unknown): void {
  const handle = app.handle.bind(app);
  app.handle = (request, response, done): void => {
    listener(request as Request, response);
    return handle(request, response, done);
  };
}

/**
 * Express swaps the prototypes of a request and its response, after which V8 gives each a shape of its own and every
 * property access misses its cache. Deleting a property moves the object to a shape that all of them share.
 * On ordinary requests that saves more than watching them costs.
 */
function shareShape<Subject extends object>(subject: Subject, name: keyof Subject): void {
  const value = subject[name];
  Reflect.deleteProperty(subject, name);
  Reflect.set(subject, name, value);
}
