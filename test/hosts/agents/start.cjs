// Loaded with --require. Starts the agent that AGENT names, with nothing to report to but the test's own collector.
const { Socket } = require('node:net');

const allowedPorts = [process.env.DATABASE_URL, process.env.COLLECTOR_URL].map((url) => new URL(url).port);
const { connect } = Socket.prototype;
Socket.prototype.connect = function (...parameters) {
  const [first, second] = parameters.flat();
  const { host, port } = typeof first === 'object' ? first : { port: first, host: second };
  const isOwn = [...allowedPorts, globalThis.appPort].includes(String(port));
  if (isOwn && ['127.0.0.1', 'localhost'].includes(host)) return connect.apply(this, parameters);
  console.error(`Stopped a connection to ${host}:${port}.`);
  process.exit(1);
};

function newRelic(name) {
  // In this mode it instruments as usual, and connects to no collector.
  Object.assign(process.env, {
    NEW_RELIC_SERVERLESS_MODE_ENABLED: 'true',
    NEW_RELIC_APP_NAME: 'host',
    NEW_RELIC_LOG_ENABLED: 'false',
  });
  for (const vendor of ['AWS', 'AZURE', 'AZUREFUNCTION', 'DOCKER', 'GCP', 'KUBERNETES', 'PCF'])
    process.env[`NEW_RELIC_UTILIZATION_DETECT_${vendor}`] = 'false';
  const { agent } = require(name);
  return () => agent.getTransaction();
}

function datadog() {
  Object.assign(process.env, {
    DD_TRACE_AGENT_URL: process.env.COLLECTOR_URL,
    DD_INSTRUMENTATION_TELEMETRY_ENABLED: 'false',
    DD_REMOTE_CONFIGURATION_ENABLED: 'false',
    DD_CRASHTRACKING_ENABLED: 'false',
    DD_RUNTIME_METRICS_ENABLED: 'false',
    DD_TRACE_STARTUP_LOGS: 'false',
  });
  const tracer = require('dd-trace').init();
  return () => tracer.scope().active();
}

function openTelemetry() {
  new (require('@opentelemetry/sdk-trace-node').NodeTracerProvider)().register();
  new (require('@opentelemetry/instrumentation-http').HttpInstrumentation)();
  new (require('@opentelemetry/instrumentation-express').ExpressInstrumentation)();
  new (require('@opentelemetry/instrumentation-nestjs-core').NestInstrumentation)();
  return () => require('@opentelemetry/api').trace.getActiveSpan();
}

const { AGENT } = process.env;
globalThis.activeTrace = ({ 'dd-trace': datadog, opentelemetry: openTelemetry }[AGENT] ?? newRelic)(AGENT);
