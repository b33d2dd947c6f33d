import type { VNode } from 'preact';
import type { Delivery, Endpoint, Page } from '../api.js';
import { isUnderWay, useData, useSession } from '../data.js';
import { withoutScheme } from '../format.js';
import { linkTo, type Place } from '../location.js';
import { BulkReplay, useSelection } from '../parts/bulk-replay.js';
import { Heading, Time, WorkBadge } from '../parts/content.js';
import { Filters, PeriodFilter, Results, TextFilter, useListing } from '../parts/listing.js';
import { Notice } from '../parts/states.js';
import { Table, type Selection } from '../parts/table.js';

export function DeliveriesPage({ query }: Place): VNode {
  const listing = useListing<Delivery>('/deliveries', query, isUnderWay);
  const selection = useSelection(listing);
  const empty = (
    <Notice title="No deliveries yet" action={<a href="#/endpoints">Go to endpoints</a>}>
      Each event that is sent to an endpoint appears here. To see one now, send an endpoint a test event.
    </Notice>
  );
  return (
    <>
      <Heading title="Deliveries" lead="Each event that was sent, and how its endpoint answered.">
        <BulkReplay
          of={listing}
          selection={selection}
          noun={['delivery', 'deliveries']}
          effect="Each is sent again with the same webhook-id and body, so an endpoint can tell that it is a repeat."
        />
      </Heading>
      <Filters of={listing} statuses={['pending', 'succeeded', 'failed', 'held', 'cancelled']}>
        <PeriodFilter of={listing} />
        <TextFilter of={listing} name="search" label="Id, or webhook-id" />
        {query.endpointId && <TextFilter of={listing} name="endpointId" label="Endpoint id" />}
      </Filters>
      <Results of={listing} empty={empty}>
        {(rows) => <DeliveryTable rows={rows} selection={selection} />}
      </Results>
    </>
  );
}

interface DeliveryTableProps {
  rows: Delivery[];
  selection?: Selection;
  /** They all go to one endpoint, which the page names already. */
  ofOneEndpoint?: boolean;
}

export function DeliveryTable({ rows, selection, ofOneEndpoint }: DeliveryTableProps): VNode {
  const showsTenant = useSession().tenant === null && !ofOneEndpoint && rows.some((row) => row.tenant);
  // The newest endpoints are shown by address, and any others by id.
  const endpoints = useData<Page<Endpoint>>(ofOneEndpoint ? undefined : '/endpoints?limit=100').data?.items;
  const target = ({ endpointId }: Delivery): string =>
    endpointId ? withoutScheme(endpoints?.find(({ id }) => id === endpointId)?.url ?? endpointId) : 'One-off callback';
  const link = (delivery: Delivery): VNode => (
    <>
      <a href={linkTo(`/deliveries/${delivery.id}`)}>{delivery.type}</a>
      <code>{ofOneEndpoint ? delivery.messageId : target(delivery)}</code>
    </>
  );
  return (
    <Table
      rows={rows}
      selection={selection}
      columns={[
        { title: 'Event', kind: 'main', cell: link },
        { title: 'Status', kind: 'badge', cell: (row) => <WorkBadge of={row} /> },
        {
          title: 'Last answer',
          kind: 'wide',
          cell: (row) => row.lastError ?? (row.lastStatusCode && `HTTP ${row.lastStatusCode}`),
        },
        showsTenant && { title: 'Tenant', kind: 'minor', cell: (row) => row.tenant },
        { title: 'Attempts', kind: 'minor', cell: (row) => row.attemptCount },
        { title: 'Created', kind: 'end', cell: (row) => <Time at={row.createdAt} /> },
      ]}
    />
  );
}
