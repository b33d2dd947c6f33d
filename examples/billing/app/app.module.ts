import { Module } from '@nestjs/common';
import { TypeOrmModule } from '@nestjs/typeorm';
import { WebhooksModule } from 'nestjs-hookline';
import { databaseConnection, queueConnection } from './connections.js';
import { Payment } from './payment.entity.js';
import { StripeController } from './stripe.controller.js';

@Module({
  imports: [
    TypeOrmModule.forRoot({ ...databaseConnection(), entities: [Payment], synchronize: true }),
    WebhooksModule.forRoot({
      sources: { stripe: { scheme: 'stripe', secret: process.env.STRIPE_WEBHOOK_SECRET } },
      outbound: {
        encryptionKey: process.env.WEBHOOKS_ENCRYPTION_KEY,
        connection: queueConnection(),
        // For the demo's partner on this machine. Without these, only https to public addresses is allowed.
        allowHttp: true,
        allowNetworks: ['127.0.0.1/32'],
      },
    }),
  ],
  controllers: [StripeController],
})
export class AppModule {}
