import { Injectable, type CallHandler, type ExecutionContext, type NestInterceptor } from '@nestjs/common';
import { NEVER, type Observable } from 'rxjs';
import type { WebhookHeaders } from '../schemes/contract.js';
import { parseBody } from '../schemes/index.js';
import { exchangeOf, type HostRequest } from './exchange.js';

/** Exposes the captured bytes as `request.rawBody`, and parses them into `request.body`. */
@Injectable()
export class RawBodyInterceptor implements NestInterceptor {
  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    if (context.getType() !== 'http') return next.handle();
    const request = context.switchToHttp().getRequest<HostRequest>();
    const exchange = exchangeOf(request);
    const body = exchange.body!;
    request.rawBody = body;
    try {
      request.body =
        body.length === 0 ? undefined : parseBody({ headers: exchange.request.headers as WebhookHeaders, body });
    } catch (error) {
      exchange.receiver.refuse(exchange, error);
      return NEVER;
    }
    return next.handle();
  }
}
