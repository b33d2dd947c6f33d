import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { call, type Endpoint } from '../api.js';
import { useSession } from '../data.js';
import { plural, relative, withoutScheme } from '../format.js';
import { go, linkTo, type Place } from '../location.js';
import { DialogAction } from '../parts/actions.js';
import { Badge, Heading, Time } from '../parts/content.js';
import { Filters, Results, useListing } from '../parts/listing.js';
import { Notice } from '../parts/states.js';
import { Table } from '../parts/table.js';
import { EndpointFields, SecretDialog, settingsFrom } from './endpoint-form.js';

export function HealthBadge({ of }: { of: Endpoint }): VNode {
  return <Badge status={of.status === 'disabled' ? 'disabled' : of.failureCount > 0 ? 'failing' : 'healthy'} />;
}

export function troubleOf({ disabledReason, failureCount, failingSince }: Endpoint): string | null {
  const failures = plural(failureCount, ['failed attempt', 'failed attempts']);
  return (
    disabledReason ?? (failureCount > 0 && failingSince ? `${failures}, starting ${relative(failingSince)}` : null)
  );
}

export const typesOf = ({ eventTypes }: Endpoint): string => (eventTypes.includes('*') ? 'All' : eventTypes.join(', '));

export function EndpointsPage({ query }: Place): VNode {
  const isOperator = useSession().tenant === null;
  const listing = useListing<Endpoint>('/endpoints', query);
  const [created, setCreated] = useState<{ id: string; secret: string }>();
  const create = async (form: FormData): Promise<void> =>
    setCreated(await call<typeof created>('POST', '/endpoints', settingsFrom(form)));
  const empty = <Notice title="No endpoints yet">Add the address of a server, and events will be sent to it.</Notice>;

  return (
    <>
      <Heading title="Endpoints" lead="Where events are sent, and whether they get through.">
        <DialogAction prominent icon="add" label="Add endpoint" title="Add an endpoint" confirm="Add" submit={create}>
          <EndpointFields />
        </DialogAction>
      </Heading>
      {created && <SecretDialog secret={created.secret} onClose={() => go(`/endpoints/${created.id}`)} />}
      {isOperator && <Filters of={listing} statuses={['active', 'disabled']} />}
      <Results of={listing} empty={empty}>
        {(rows) => <EndpointTable rows={rows} />}
      </Results>
    </>
  );
}

export function EndpointTable({ rows }: { rows: Endpoint[] }): VNode {
  const showsTenant = useSession().tenant === null && rows.some((row) => row.tenant);
  const link = (endpoint: Endpoint): VNode => (
    <>
      <a href={linkTo(`/endpoints/${endpoint.id}`)}>{withoutScheme(endpoint.url)}</a>
      <small>{endpoint.description}</small>
    </>
  );
  return (
    <Table
      rows={rows}
      columns={[
        { title: 'Endpoint', kind: 'main', cell: link },
        { title: 'Health', kind: 'badge', cell: (row) => <HealthBadge of={row} /> },
        { title: 'Trouble', kind: 'wide', cell: troubleOf },
        { title: 'Events', kind: 'minor', cell: typesOf },
        showsTenant && { title: 'Tenant', kind: 'minor', cell: (row) => row.tenant },
        { title: 'Added', kind: 'end', cell: (row) => <Time at={row.createdAt} /> },
      ]}
    />
  );
}
