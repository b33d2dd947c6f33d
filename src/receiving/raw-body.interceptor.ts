import { Injectable, type CallHandler, type ExecutionContext, type NestInterceptor } from '@nestjs/common';
import { NEVER, type Observable } from 'rxjs';
import type { WebhookHeaders } from '../schemes/contract.js';
import { parseBody } from '../schemes/index.js';
import { exchangeOf, type Exchange, type HostRequest } from './exchange.js';
import { markOf } from './route-mark.js';

/** Exposes the captured bytes as `request.rawBody`, and parses them into `request.body`. */
@Injectable()
export class RawBodyInterceptor implements NestInterceptor {
  async intercept(context: ExecutionContext, next: CallHandler): Promise<Observable<unknown>> {
    if (context.getType() !== 'http') return next.handle();
    const exchange = await exchangeOf(context.switchToHttp().getRequest<HostRequest>(), markOf(context.getHandler()));
    if (!exchange) return NEVER;
    try {
      exposeBody(exchange);
    } catch (error) {
      exchange.receiver.refuse(exchange, error);
      return NEVER;
    }
    return next.handle();
  }
}

export function exposeBody({ host, request, body }: Exchange): void {
  host.rawBody = body;
  host.body = body?.length ? parseBody({ headers: request.headers as WebhookHeaders, body }) : undefined;
}
