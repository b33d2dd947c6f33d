import type { VNode } from 'preact';
import { call, type EventDetail } from '../api.js';
import { isUnderWay, useData } from '../data.js';
import { exact } from '../format.js';
import { linkTo } from '../location.js';
import { Action, DialogAction } from '../parts/actions.js';
import { Card, Code, Facts, Heading, Id, Payload, WorkBadge } from '../parts/content.js';
import { Banner, Loading } from '../parts/states.js';
import { Timeline } from '../parts/timeline.js';

export function EventPage({ id }: { id: string }): VNode {
  const loaded = useData<EventDetail>(`/events/${id}`, isUnderWay);
  return <Loading of={loaded}>{(event) => <Event event={event} />}</Loading>;
}

function Event({ event }: { event: EventDetail }): VNode {
  const { status, source, tenant, headers, params, query } = event;
  return (
    <>
      <Heading title={event.type} back={['Received events', '#/events']} badge={<WorkBadge of={event} />}>
        <EventActions event={event} />
      </Heading>
      {status === 'failed' && (
        <Banner tone="bad" title={event.lastError ?? 'It was given up.'}>
          No more attempts will be made.{!event.purged && ' Fix the cause, then replay it.'}
        </Banner>
      )}
      {status === 'ignored' && !event.discarded && (
        <Banner tone="info" title="No handler took this type">
          Add one, then replay the event.
        </Banner>
      )}
      <div class="columns">
        <div>
          <Timeline
            of={event}
            origin={[`Received from ${source}`, event.receivedAt]}
            outcome={({ error }) => (error === null ? 'Handled' : 'A handler failed')}
            details={({ errors }) =>
              errors.map(({ handler, message }) => <Code text={handler ? `${handler}: ${message}` : message} />)
            }
          />
          <Payload of={event} raw={event.rawBody} />
        </div>
        <div>
          <Card title="Details">
            <Facts
              of={{
                Id: <Id value={event.id} what="the id" />,
                "Provider's id": <Id value={event.eventId} what="the provider's id" />,
                Source: <a href={linkTo('/events', { source })}>{source}</a>,
                Tenant: tenant && <a href={linkTo('/events', { tenant })}>{tenant}</a>,
                Received: exact(event.receivedAt),
                Finished: event.finishedAt && exact(event.finishedAt),
              }}
            />
          </Card>
          <Values title="Headers" of={headers} />
          <Values title="Route parameters" of={params} />
          <Values title="Query" of={query} />
        </div>
      </div>
    </>
  );
}

/** A query parameter that was repeated has a list of values. */
function Values({ title, of }: { title: string; of: EventDetail['query'] }): VNode | null {
  if (Object.keys(of).length === 0) return null;
  return (
    <Card title={title}>
      <Facts
        code
        of={Object.fromEntries(
          Object.entries(of).map(([name, value]) => [name, Array.isArray(value) ? JSON.stringify(value) : value]),
        )}
      />
    </Card>
  );
}

function EventActions({ event: { id, status, purged } }: { event: EventDetail }): VNode {
  const replay = (): Promise<string> => call('POST', `/events/${id}/replay`).then(() => 'Queued the event again.');
  const discard = (): Promise<string> => call('POST', `/events/${id}/discard`).then(() => 'Discarded the event.');
  return (
    <>
      {(status === 'failed' || status === 'pending') && (
        <DialogAction label="Discard" title="Discard this event?" confirm="Discard" tone="danger" submit={discard}>
          <p>It will not be handled, and retention removes it in time. Until then it can still be replayed.</p>
        </DialogAction>
      )}
      {purged ? null : status === 'processed' ? (
        <DialogAction icon="replay" label="Replay" title="Handle this event again?" confirm="Replay" submit={replay}>
          <p>It was processed already. All of its handlers run again, so their effects may be repeated.</p>
        </DialogAction>
      ) : (
        <Action icon="replay" label={status === 'pending' ? 'Retry now' : 'Replay'} tone="primary" run={replay} />
      )}
    </>
  );
}
