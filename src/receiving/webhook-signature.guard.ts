import { Injectable, type CanActivate, type ExecutionContext } from '@nestjs/common';
import type { VerifiedRequest, WebhookReply } from '../schemes/contract.js';
import { WebhookRejection } from '../schemes/rejection.js';
import { answer, exchangeOf, type Exchange, type HostRequest } from './exchange.js';
import { exposeBody } from './raw-body.interceptor.js';
import { markOf, type RouteMark } from './route-mark.js';

/** Lets a request through only if its captured bytes are signed with the source's keys. */
@Injectable()
export class WebhookSignatureGuard implements CanActivate {
  async canActivate(context: ExecutionContext): Promise<boolean> {
    // A handler only ever gets events that were verified on their way in.
    if (context.getType<string>() === 'webhook') return true;
    const mark = markOf(context.getHandler());
    const exchange = await exchangeOf(context.switchToHttp().getRequest<HostRequest>(), mark);
    if (exchange && (exchange.verification || (await passes(exchange, mark!)))) return true;
    // The request is answered. Returning or throwing would have Nest's filters answer it a second time.
    return new Promise(() => undefined);
  }
}

/** Gives `false` when it has answered the request. */
async function passes(exchange: Exchange, mark: RouteMark): Promise<boolean> {
  try {
    const handshake = handshakeIn((await exchange.receiver.verify(exchange)).request);
    // Some handshakes are not signed, so none may reach the route.
    if (handshake) answer(exchange, handshake);
    else if (mark.guardAlone) exposeBody(exchange);
    return !handshake;
  } catch (error) {
    exchange.receiver.refuse(exchange, error);
    return false;
  }
}

function handshakeIn(request: VerifiedRequest): WebhookReply | undefined {
  try {
    const content = request.read();
    return 'handshake' in content ? content.handshake : undefined;
  } catch (error) {
    // Providers also sign requests that hold no event. Their meaning is the route's business.
    if (error instanceof WebhookRejection && error.status === 400) return undefined;
    throw error;
  }
}
