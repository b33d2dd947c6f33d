import { Controller, HttpCode, Inject, Post, Req, UnauthorizedException } from '@nestjs/common';
import { Queue, Worker } from 'bullmq';
import { randomBytes, randomUUID } from 'node:crypto';
import Stripe from 'stripe';
import { DataSource, EntitySchema, type EntityManager } from 'typeorm';
import { CALLERS, ROUTE, STRIPE_SECRET } from '../harness/workload.js';
import type { AppConfig, Contender } from './process.js';
import { emitAll, Payment, redisConnection, signedHeaders, type EmitPlan } from './shared.js';

const Received = new EntitySchema<any>({
  name: 'received',
  columns: { id: { type: String, primary: true }, type: { type: String }, payload: { type: 'text' } },
});
const Delivery = new EntitySchema<any>({
  name: 'delivery',
  columns: {
    id: { type: 'uuid', primary: true },
    url: { type: String },
    status: { type: String },
    body: { type: 'text' },
  },
});
const Attempt = new EntitySchema<any>({
  name: 'attempt',
  columns: {
    id: { type: 'uuid', primary: true },
    deliveryId: { type: 'uuid' },
    statusCode: { type: Number },
    durationMs: { type: Number },
  },
});

/** What teams write by hand, written lean: no index but the primary keys, no reads, endpoints in memory. */
export function contender(config: AppConfig, onHandled: () => void): Contender {
  @Controller(ROUTE)
  class StripeController {
    constructor(@Inject(DataSource) private readonly source: DataSource) {}

    @Post()
    @HttpCode(200)
    async receive(@Req() request: any) {
      let event: any;
      try {
        event = Stripe.webhooks.constructEvent(request.rawBody, request.headers['stripe-signature'], STRIPE_SECRET);
      } catch {
        throw new UnauthorizedException();
      }
      const isNew = await this.source.transaction(async (manager) => {
        const insert = manager.createQueryBuilder().insert().into(Received).orIgnore().returning('id');
        const { raw } = await insert
          .values({ id: event.id, type: event.type, payload: request.rawBody.toString() })
          .execute();
        if (raw.length > 0 && config.writes)
          await manager.insert(Payment, { eventId: event.id, total: event.data.object.total });
        return raw.length > 0;
      });
      if (isNew) onHandled();
    }
  }

  return {
    rawBody: true,
    entities: [Received, Payment, Delivery, Attempt],
    controllers: [StripeController],
    commands: (app) => (config.queue ? sender(app.get(DataSource), config.redisUrl) : {}),
  };
}

function sender(source: DataSource, redisUrl: string) {
  const connection = redisConnection(redisUrl);
  const queue = new Queue(randomUUID(), { connection, defaultJobOptions: { attempts: 5, removeOnComplete: true } });
  const key = randomBytes(32);
  let sinkUrl: string;

  new Worker(
    queue.name,
    async ({ data: { id, url, body } }) => {
      const began = Date.now();
      const response = await fetch(url, {
        method: 'POST',
        body,
        headers: signedHeaders(key, id, body),
        signal: AbortSignal.timeout(10_000),
      });
      await response.arrayBuffer();
      await source.manager.insert(Attempt, {
        id: randomUUID(),
        deliveryId: id,
        statusCode: response.status,
        durationMs: Date.now() - began,
      });
      await source.manager.update(Delivery, id, { status: 'succeeded' });
    },
    { connection, concurrency: CALLERS },
  );

  return {
    addEndpoints: ({ url }: { url: string }) => void (sinkUrl = url),
    emit: (plan: EmitPlan) =>
      emitAll(plan, async (endpoint, data) => {
        const body = JSON.stringify({ type: 'invoice.paid', timestamp: new Date().toISOString(), data });
        const delivery = { id: randomUUID(), url: `${sinkUrl}/${endpoint}`, body };
        const insert = (manager: EntityManager) => manager.insert(Delivery, { ...delivery, status: 'pending' });
        await (plan.inTransaction ? source.transaction(insert) : insert(source.manager));
        await queue.add('deliver', delivery);
      }),
  };
}
