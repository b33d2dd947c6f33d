import type { ServerResponse } from 'node:http';
import type { Settings } from '../options/settings.js';
import { BodyRecorder } from './body-recorder.js';
import { CAPTURE_NOW, EXCHANGE, type Exchange, type HostRequest } from './exchange.js';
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
    onEntry(app, (request, response) => {
      request[BASE] = request.baseUrl ?? '';
      // Adding a property is far dearer once Express has swapped the prototype.
      Reflect.set(request, this.lastUrl, undefined);
      this.record(request, response);
    });
    this.recordInOuterApps(app);

    const { stack } = app.router;
    const marks = new Map(this.routes.map(({ layer, mark }) => [layer, mark]));
    for (const layer of stack.slice(0, stack.indexOf(this.webhooks.at(-1)!.layer) + 1)) {
      if (!marks.has(layer) || marks.get(layer)) this.lookAhead(layer, marks.has(layer));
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

  private lookAhead(layer: Layer, isWebhookRoute: boolean): void {
    const handle = layer.handleRequest.bind(layer);
    layer.handleRequest = (request: Request, response, next): void => {
      if (isWebhookRoute) request[CAPTURE_NOW] = (mark): Promise<boolean> => this.capture(request, response, mark);
      if (request[EXCHANGE] || Reflect.get(request, this.lastUrl) === request.url)
        return handle(request, response, next);
      Reflect.set(request, this.lastUrl, request.url);
      const mark = this.forecast(request);
      if (!mark) return handle(request, response, next);
      void this.capture(request, response, mark).then((captured) => captured && handle(request, response, next));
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
    shareShape(request, 'httpVersion');
    shareShape(response, 'sendDate');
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
 */
function shareShape<Subject extends object>(subject: Subject, name: keyof Subject): void {
  const value = subject[name];
  Reflect.deleteProperty(subject, name);
  Reflect.set(subject, name, value);
}
