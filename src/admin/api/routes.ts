import { DELIVERY_ROUTES } from './delivery-routes.js';
import { ENDPOINT_ROUTES } from './endpoint-routes.js';
import { EVENT_ROUTES } from './event-routes.js';
import { describeApi } from './openapi.js';
import { OVERVIEW_ROUTES } from './overview-routes.js';
import { route, type Route } from './route.js';

/** The whole API. The controller and the OpenAPI description are both made from this table. */
export const ROUTES: readonly Route[] = [
  ...OVERVIEW_ROUTES,
  ...EVENT_ROUTES,
  ...DELIVERY_ROUTES,
  ...ENDPOINT_ROUTES,
  route('GET /openapi.json', {
    name: 'overview.openapi',
    summary: 'Describe the routes that this viewer has',
    portal: true,
    output: { type: 'object' },
    handle({ viewer, outbound, path }) {
      const isOperator = viewer.tenant === null;
      const offered = ROUTES.filter(({ portal, sending }) => (portal || isOperator) && (outbound || !sending));
      return describeApi(offered, path.replace(/\/[^/]+\/?$/, ''), isOperator);
    },
  }),
];
