/** Nest's own metadata keys. They are the same in Nest 11 and 12, but neither exports them from its index. */
export const NEST_METADATA = {
  parameters: '__routeArguments__',
  parameterTypes: 'design:paramtypes',
  path: 'path',
  modulePath: '__module_path__',
  host: 'host',
  method: 'method',
  version: '__version__',
  guards: '__guards__',
  interceptors: '__interceptors__',
  pipes: '__pipes__',
  filters: '__exceptionFilters__',
  httpCode: '__httpCode__',
  headers: '__headers__',
  redirect: '__redirect__',
  render: '__renderTemplate__',
  sse: '__sse__',
  fastifyConfig: '__fastify_route_config__',
  fastifyConstraints: '__fastify_route_constraints__',
  fastifySchema: '__fastify_route_schema__',
  swaggerExclusion: 'swagger/apiExcludeEndpoint',
} as const;

/** The first five are Nest's `RouteParamtypes`. */
export const ParameterKind = {
  body: 3,
  query: 4,
  params: 5,
  headers: 6,
  rawBody: 12,
  event: 101,
  transaction: 102,
} as const;

export function copyMetadata(from: object, to: object, wanted: (key: unknown) => boolean = () => true): void {
  for (const key of Reflect.getMetadataKeys(from).filter(wanted))
    Reflect.defineMetadata(key, Reflect.getMetadata(key, from), to);
}
