import { Module } from '@nestjs/common';
import { type AdminAccess, type AdminRequest, WebhooksAdminModule } from 'nestjs-hookline/admin';
import { AppModule } from '../app/app.module.js';

/**
 * No login, which is fit only for a demo that listens on loopback: a real app checks its own session here.
 * The host check keeps out web pages that point a name of their own at 127.0.0.1.
 */
function authorize({ headers }: AdminRequest): AdminAccess {
  return /^(127\.0\.0\.1|localhost):\d+$/.test(headers.host ?? '') && { actor: 'demo', operator: true };
}

@Module({ imports: [AppModule, WebhooksAdminModule.forRoot({ authorize })] })
export class DemoModule {}
