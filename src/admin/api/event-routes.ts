import { EventQuery, EventReplayDto } from './dtos.js';
import { noSuch, route } from './route.js';
import { EVENT, EVENT_DETAIL, pageOf, REPLAYED, SOURCES } from './view-schemas.js';
import type { EventView } from './views.js';

export const EVENT_ROUTES = [
  route('GET /events', {
    name: 'event.list',
    summary: 'List received events, newest first',
    input: EventQuery,
    output: pageOf(EVENT),
    async handle({ events, input: { search, ...filter } }) {
      if (search === undefined) return events.list(filter);
      // Some providers number their events, so one text can be both kinds of id. The row leads the first page.
      const id = search.trim() || search;
      const page = await events.list({ ...filter, eventId: id });
      const [row] = filter.cursor ? [] : (await events.list({ ...filter, ids: [id] })).items;
      return row && row.eventId !== id ? { ...page, items: [row, ...page.items] } : page;
    },
  }),
  route('POST /events/replay', {
    name: 'event.replayMany',
    summary: 'Queue the matching events again',
    bulk: true,
    input: EventReplayDto,
    output: REPLAYED,
    handle: async ({ events, input, onProgress }) => ({ replayed: await events.replayMany(input, { onProgress }) }),
  }),
  route('GET /events/:id', {
    name: 'event.get',
    summary: 'Get an event with its payload, headers and attempts',
    output: EVENT_DETAIL,
    async handle({ events, id }): Promise<EventView> {
      const event = (await events.get(id)) ?? noSuch('event');
      return { ...event, rawBody: event.rawBody.toString() };
    },
  }),
  route('POST /events/:id/replay', {
    name: 'event.replay',
    summary: 'Queue an event again, or bring its retry forward',
    handle: ({ events, id }) => events.replay(id),
  }),
  route('POST /events/:id/discard', {
    name: 'event.discard',
    summary: 'Give up on a failed or pending event',
    handle: ({ events, id }) => events.discard(id),
  }),
  route('GET /sources', {
    name: 'source.list',
    summary: 'List the sources',
    output: SOURCES,
    handle: async ({ events }) => ({ items: await events.sources(), nextCursor: null }),
  }),
  route('POST /sources/:name/pause', {
    name: 'source.pause',
    summary: "Keep storing a source's events, but start no more handlers",
    handle: ({ events, id }) => events.pause(id),
  }),
  route('POST /sources/:name/resume', {
    name: 'source.resume',
    summary: "Handle a paused source's events again",
    handle: ({ events, id }) => events.resume(id),
  }),
];
