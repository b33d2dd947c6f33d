import {
  context,
  isSpanContextValid,
  propagation,
  ROOT_CONTEXT,
  SpanKind,
  SpanStatusCode,
  trace,
  type Attributes,
  type Context,
  type Span,
} from '@opentelemetry/api';

export const INSTRUMENTATION = 'nestjs-hookline';
export { SpanKind };

/** A started span. While no tracer provider is registered there are none, and nothing else is computed. */
export class Traced {
  private constructor(
    private readonly span: Span,
    private readonly parent: Context,
  ) {}

  /** Starts a span under the active one, or else under the caller's trace in `headers`. */
  static here(name: string, kind: SpanKind, headers?: object): Traced | undefined {
    const active = context.active();
    return Traced.start(name, kind, headers && !trace.getSpan(active) ? propagation.extract(active, headers) : active);
  }

  /** Starts a span that continues a stored trace. */
  static resume(name: string, kind: SpanKind, stored: string | null): Traced | undefined {
    if (stored === null) return Traced.start(name, kind, ROOT_CONTEXT);
    const [traceId, spanId, flags] = stored.split('-') as [string, string, string];
    return Traced.start(
      name,
      kind,
      trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: Number(flags), isRemote: true }),
    );
  }

  private static start(name: string, kind: SpanKind, parent: Context): Traced | undefined {
    const span = trace.getTracer(INSTRUMENTATION).startSpan(name, { kind }, parent);
    return isSpanContextValid(span.spanContext()) ? new Traced(span, parent) : undefined;
  }

  /** Ids only: baggage may hold things that must not be stored. */
  get stored(): string {
    const { traceId, spanId, traceFlags } = this.span.spanContext();
    return `${traceId}-${spanId}-${traceFlags}`;
  }

  describe(attributes: Attributes): this {
    this.span.setAttributes(attributes);
    return this;
  }

  activate<T>(work: () => T): T {
    return context.with(trace.setSpan(this.parent, this.span), work);
  }

  end(error?: string): void {
    if (error !== undefined) this.span.setStatus({ code: SpanStatusCode.ERROR, message: error });
    this.span.end();
  }
}
