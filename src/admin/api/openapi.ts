import { JSON_LINES } from '../reply.js';
import { fieldsOf } from './fields.js';
import { TEXT, type Schema } from './json-schema.js';
import type { Route } from './route.js';
import { REFUSAL } from './view-schemas.js';

const PROGRESS: Schema = {
  ...TEXT,
  description: 'A line { "done": n } after each batch. The last line is the result, or a refusal.',
};

const asJson = (schema: Schema): object => ({ 'application/json': { schema } });

export function describeApi(routes: readonly Route[], base: string, isOperator: boolean): object {
  const paths: Record<string, Record<string, object>> = {};
  for (const route of routes)
    (paths[route.path.replace(/:(\w+)/, '{$1}')] ??= {})[route.method.toLowerCase()] = operationOf(route, isOperator);

  // Titled schemas become components, so that a generated client names each type once.
  const schemas: Record<string, Schema> = {};
  const withReferences = JSON.parse(JSON.stringify(paths), (_key, value: Schema | null) => {
    if (typeof value?.title !== 'string') return value;
    schemas[value.title] = value;
    return { $ref: `#/components/schemas/${value.title}` };
  }) as object;

  return {
    openapi: '3.1.0',
    info: { title: isOperator ? 'Webhooks admin API' : 'Webhooks portal API', version: '1' },
    servers: [{ url: base }],
    paths: withReferences,
    components: { schemas },
  };
}

function operationOf(route: Route, isOperator: boolean): object {
  const { name, summary, method, parameter, output, status, bulk } = route;
  const fields = [...fieldsOf(route.input)].filter(([, field]) => isOperator || !field.operatorOnly);
  const required = fields.filter(([, field]) => field.required).map(([key]) => key);
  const query = method === 'GET' ? fields : [];
  const body = {
    type: 'object',
    properties: Object.fromEntries(fields.map(([key, { schema, description }]) => [key, { ...schema, description }])),
    required,
    additionalProperties: false,
  };
  return {
    operationId: name,
    summary,
    tags: name.split('.', 1),
    parameters: [
      ...(parameter ? [{ name: parameter, in: 'path', required: true, schema: TEXT }] : []),
      ...query.map(([key, { schema, description }]) => ({ name: key, in: 'query', description, schema })),
    ],
    ...(fields.length > query.length && { requestBody: { required: required.length > 0, content: asJson(body) } }),
    responses: {
      [status]: {
        description: 'Done.',
        content: output && { ...asJson(output), ...(bulk && { [JSON_LINES]: { schema: PROGRESS } }) },
      },
      default: { description: 'Refused. The message says why.', content: asJson(REFUSAL) },
    },
  };
}
