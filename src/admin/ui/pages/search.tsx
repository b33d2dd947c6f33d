import type { VNode } from 'preact';
import { withQuery, type Delivery, type Endpoint, type InboundEvent, type Page } from '../api.js';
import { useData, useSession } from '../data.js';
import { linkTo, type Place } from '../location.js';
import { Card, Heading } from '../parts/content.js';
import { Loading, Notice } from '../parts/states.js';
import { DeliveryTable } from './deliveries.js';
import { EndpointTable } from './endpoints.js';
import { EventTable } from './events.js';

export function SearchPage({ query: { id = '' } }: Place): VNode {
  const { receiving, sending } = useSession();
  const pathOf = (list: string, offered: boolean): string | undefined =>
    offered && id ? withQuery(list, { search: id }) : undefined;
  const events = useData<Page<InboundEvent>>(pathOf('/events', receiving));
  const deliveries = useData<Page<Delivery>>(pathOf('/deliveries', sending));
  const endpoint = useData<Endpoint>(sending && /^ep_\w+$/.test(id) ? `/endpoints/${id}` : undefined).data;
  const asked = id ? [...(receiving ? [events] : []), ...(sending ? [deliveries] : [])] : [];
  const total = asked.every(({ data }) => data)
    ? asked.reduce((sum, { data }) => sum + data!.items.length, 0)
    : undefined;

  const found = <Row,>(
    title: string,
    list: string,
    page: Page<Row> | undefined,
    Rows: (props: { rows: Row[] }) => VNode,
  ): VNode | false =>
    !!page?.items.length && (
      <Card title={title} aside={page.nextCursor && <a href={linkTo(list, { search: id })}>See all</a>}>
        <Rows rows={page.items} />
      </Card>
    );

  return (
    <>
      <Heading title="Search" lead={<code>{id}</code>} />
      <Loading of={{ data: total, error: events.error ?? deliveries.error }}>
        {() => (
          <>
            {found('Endpoint', '/endpoints', endpoint && { items: [endpoint], nextCursor: null }, EndpointTable)}
            {found('Received events', '/events', events.data, EventTable)}
            {found('Deliveries', '/deliveries', deliveries.data, DeliveryTable)}
            {total === 0 && !endpoint && (
              <Notice title="Nothing has this id">
                Give an id in full. It may also have been removed by retention
                {receiving && ', or its request may have been refused, which the log shows'}.
              </Notice>
            )}
          </>
        )}
      </Loading>
    </>
  );
}
