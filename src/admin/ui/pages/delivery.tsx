import type { VNode } from 'preact';
import { call, type DeliveryDetail } from '../api.js';
import { isUnderWay, useData, useSession } from '../data.js';
import { exact } from '../format.js';
import { linkTo } from '../location.js';
import { Action, DialogAction } from '../parts/actions.js';
import { Card, Code, Facts, Heading, Id, Payload, WorkBadge } from '../parts/content.js';
import { Banner, Loading } from '../parts/states.js';
import { Timeline } from '../parts/timeline.js';

export function DeliveryPage({ id }: { id: string }): VNode {
  const loaded = useData<DeliveryDetail>(`/deliveries/${id}`, isUnderWay);
  return <Loading of={loaded}>{(delivery) => <Delivery delivery={delivery} />}</Loading>;
}

function Delivery({ delivery }: { delivery: DeliveryDetail }): VNode {
  const { id, status, url, endpointId, tenant } = delivery;
  const isOperator = useSession().tenant === null;
  const canReplay = !delivery.purged && url !== null && status !== 'held';
  const endpointLink = linkTo(`/endpoints/${endpointId}`);
  const replay = (): Promise<string> =>
    call('POST', `/deliveries/${id}/replay`).then(() => 'Queued the delivery again.');
  const cancel = (): Promise<string> => call('POST', `/deliveries/${id}/cancel`).then(() => 'Cancelled the delivery.');

  return (
    <>
      <Heading title={delivery.type} back={['Deliveries', '#/deliveries']} badge={<WorkBadge of={delivery} />}>
        {(status === 'pending' || status === 'held') && (
          <DialogAction label="Cancel" title="Cancel this delivery?" confirm="Cancel it" tone="danger" submit={cancel}>
            <p>No more attempts will be made. You can still replay it later.</p>
          </DialogAction>
        )}
        {canReplay && (
          <Action
            icon="replay"
            label={status === 'pending' ? 'Retry now' : 'Replay'}
            tone={status === 'succeeded' ? undefined : 'primary'}
            run={replay}
          />
        )}
      </Heading>
      {status === 'failed' && (
        <Banner tone="bad" title={delivery.lastError ?? 'It was given up.'}>
          No more attempts will be made.{canReplay && ' Once the endpoint is fixed, replay it.'}
        </Banner>
      )}
      {status === 'held' && (
        <Banner tone="warn" title="Its endpoint is disabled">
          It is sent when <a href={endpointLink}>the endpoint</a> is enabled.
        </Banner>
      )}
      <div class="columns">
        <div>
          <Timeline
            of={delivery}
            origin={['Created', delivery.createdAt]}
            outcome={({ statusCode, errorCode }) => (statusCode ? `HTTP ${statusCode}` : `No answer (${errorCode})`)}
            details={({ statusCode, error, response }) => (
              <>
                {statusCode === null && <p>{error}</p>}
                {response && <Code text={response} />}
              </>
            )}
          />
          <Payload of={delivery} />
        </div>
        <Card title="Details">
          <Facts
            of={{
              Id: <Id value={id} what="the id" />,
              'webhook-id': <Id value={delivery.messageId} what="the webhook-id" />,
              Endpoint: endpointId && (url === null ? 'Deleted' : <a href={endpointLink}>{url}</a>),
              Callback: !endpointId && url,
              Tenant: isOperator && tenant && <a href={linkTo('/deliveries', { tenant })}>{tenant}</a>,
              Created: exact(delivery.createdAt),
              Finished: delivery.finishedAt && exact(delivery.finishedAt),
            }}
          />
        </Card>
      </div>
    </>
  );
}
