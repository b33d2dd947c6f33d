import { context, createContextKey, trace } from '@opentelemetry/api';

/** The key of `suppressTracing` in @opentelemetry/core, which every SDK honours. That package need not be installed. */
const SUPPRESS_TRACING = createContextKey('OpenTelemetry SDK Context Key SUPPRESS_TRACING');

/** Keeps an instrumented driver from starting a trace for each poll. Under a caller's span, `work` is traced as usual. */
export function withoutRootSpans<T>(work: () => T): T {
  const active = context.active();
  return trace.getSpan(active) ? work() : context.with(active.setValue(SUPPRESS_TRACING, true), work);
}
