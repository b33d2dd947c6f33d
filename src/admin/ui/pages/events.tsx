import type { VNode } from 'preact';
import type { InboundEvent, Page, SourceState } from '../api.js';
import { isUnderWay, useData } from '../data.js';
import { linkTo, type Place } from '../location.js';
import { BulkReplay, useSelection } from '../parts/bulk-replay.js';
import { Heading, Time, WorkBadge } from '../parts/content.js';
import { Choice, Filters, PeriodFilter, Results, TextFilter, useListing } from '../parts/listing.js';
import { Banner, Notice } from '../parts/states.js';
import { Table, type Selection } from '../parts/table.js';

export function EventsPage({ query }: Place): VNode {
  const listing = useListing<InboundEvent>('/events', query, isUnderWay);
  const selection = useSelection(listing);
  const sources = useData<Page<SourceState>>('/sources').data?.items ?? [];
  const paused = sources.filter((source) => source.paused).map(({ name }) => name);
  const empty = (
    <Notice title="No events yet">An event appears here as soon as a provider's request is verified.</Notice>
  );
  return (
    <>
      <Heading title="Received events" lead="What providers sent, and what your handlers made of it.">
        <BulkReplay
          of={listing}
          selection={selection}
          noun={['event', 'events']}
          effect="Handlers that have not succeeded run again. For a processed event, all of them do."
        />
      </Heading>
      {paused.length > 0 && (
        <Banner tone="warn" title={`Paused: ${paused.join(', ')}`}>
          Events are stored but not handled. Resume them on the <a href="#/overview">overview</a>.
        </Banner>
      )}
      <Filters of={listing} statuses={['pending', 'processed', 'ignored', 'failed']}>
        <Choice of={listing} name="source" label="Source" options={sources.map(({ name }) => [name, name])} />
        <PeriodFilter of={listing} />
        <TextFilter of={listing} name="search" label="Id, or provider's id" />
      </Filters>
      <Results of={listing} empty={empty}>
        {(rows) => <EventTable rows={rows} selection={selection} />}
      </Results>
    </>
  );
}

export function EventTable({ rows, selection }: { rows: InboundEvent[]; selection?: Selection }): VNode {
  const link = (event: InboundEvent): VNode => (
    <>
      <a href={linkTo(`/events/${event.id}`)}>{event.type}</a>
      <code>{event.eventId}</code>
    </>
  );
  return (
    <Table
      rows={rows}
      selection={selection}
      columns={[
        { title: 'Event', kind: 'main', cell: link },
        { title: 'Status', kind: 'badge', cell: (event) => <WorkBadge of={event} /> },
        { title: 'Last error', kind: 'wide', cell: (event) => event.lastError },
        { title: 'Source', kind: 'minor', cell: (event) => event.source },
        rows.some((event) => event.tenant) && { title: 'Tenant', kind: 'minor', cell: (event) => event.tenant },
        { title: 'Attempts', kind: 'minor', cell: (event) => event.attemptCount },
        { title: 'Received', kind: 'end', cell: (event) => <Time at={event.receivedAt} /> },
      ]}
    />
  );
}
