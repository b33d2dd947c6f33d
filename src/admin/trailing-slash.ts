import { SetMetadata } from '@nestjs/common';
import { NEST_METADATA } from '../handling/nest-metadata.js';

const MARK = 'hookline:also-with-slash';

interface FastifyRoute {
  readonly method: unknown;
  readonly url: string;
  readonly handler: unknown;
  readonly config?: Record<string, unknown>;
}

interface FastifyApp {
  addHook(name: 'onRoute', hook: (route: FastifyRoute) => void): void;
  route(route: FastifyRoute): void;
}

/** People type an address either way. Express does not mind; Fastify does, and Nest cannot declare the slash. */
export const AlsoWithSlash = (): MethodDecorator => SetMetadata(NEST_METADATA.fastifyConfig, { [MARK]: true });

/** Call it before Nest adds its routes, and what it gives afterwards. */
export function watchForSlashRoutes(app: FastifyApp): () => void {
  const twins: FastifyRoute[] = [];
  app.addHook('onRoute', ({ method, url, handler, config }) => {
    if (config?.[MARK] && method === 'GET' && !url.endsWith('/')) twins.push({ method, url: `${url}/`, handler });
  });
  return () => {
    for (const twin of twins) {
      try {
        app.route(twin);
      } catch (error) {
        // The app ignores trailing slashes already, or another import has added it.
        if ((error as { code?: string }).code !== 'FST_ERR_DUPLICATED_ROUTE') throw error;
      }
    }
  };
}
