import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';
import { answer, exchangeOf, type HostRequest } from './exchange.js';
import { exposeBody } from './raw-body.interceptor.js';
import { markOf } from './route-mark.js';

/** Lets a request through only if its captured bytes are signed with the source's keys. */
@Injectable()
export class WebhookSignatureGuard implements CanActivate {
  async canActivate(context: ExecutionContext): Promise<boolean> {
    // A handler only ever gets events that were verified on their way in.
    if (context.getType<string>() === 'webhook') return true;
    const mark = markOf(context.getHandler());
    const exchange = exchangeOf(context.switchToHttp().getRequest<HostRequest>(), mark?.source);
    if (exchange.verification) return true;
    try {
      const content = (await exchange.receiver.verify(exchange)).request.read();
      if (!('handshake' in content)) {
        if (mark?.guardAlone) exposeBody(exchange);
        return true;
      }
      // Some handshakes are not signed, so none may reach the route.
      answer(exchange, content.handshake);
    } catch (error) {
      exchange.receiver.refuse(exchange, error);
    }
    // The request is answered. Returning or throwing would have Nest's filters answer it a second time.
    return new Promise(() => undefined);
  }
}
