import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { call, withQuery, type Delivery, type Endpoint, type Page } from '../api.js';
import { isUnderWay, useData, useSession } from '../data.js';
import { exact, withoutScheme } from '../format.js';
import { go, linkTo } from '../location.js';
import { Action, DialogAction } from '../parts/actions.js';
import { Card, Facts, Heading, Id } from '../parts/content.js';
import { Banner, Loading, Notice } from '../parts/states.js';
import { DeliveryTable } from './deliveries.js';
import { EndpointFields, Labelled, SecretDialog, settingsFrom, useLocked } from './endpoint-form.js';
import { HealthBadge, troubleOf, typesOf } from './endpoints.js';

export function EndpointPage({ id }: { id: string }): VNode {
  const path = `/endpoints/${id}`;
  const recent = useData<Page<Delivery>>(withQuery('/deliveries', { endpointId: id, limit: '10' }), ({ items }) =>
    items.some(isUnderWay),
  );
  const loaded = useData<Endpoint>(path);
  const ping = (): Promise<string> => call('POST', `${path}/ping`).then(() => 'Queued a test event.');
  const save = (form: FormData): Promise<string> => call('PATCH', path, settingsFrom(form)).then(() => 'Saved.');

  return (
    <Loading of={loaded}>
      {(endpoint) => (
        <>
          <Heading
            title={withoutScheme(endpoint.url)}
            lead={endpoint.description}
            back={['Endpoints', '#/endpoints']}
            badge={<HealthBadge of={endpoint} />}
          >
            <DialogAction label="Edit" title="Edit the endpoint" confirm="Save" submit={save}>
              <EndpointFields of={endpoint} />
            </DialogAction>
            <Switch of={endpoint} />
            {endpoint.status === 'active' && (
              <Action icon="deliveries" label="Send test event" tone="primary" run={ping} />
            )}
          </Heading>
          <Trouble of={endpoint} />
          <Card title="Recent deliveries" aside={<a href={linkTo('/deliveries', { endpointId: id })}>See all</a>}>
            <Loading of={recent} quiet>
              {({ items }) =>
                items.length > 0 ? (
                  <DeliveryTable rows={items} ofOneEndpoint />
                ) : (
                  <Notice title="Nothing has been sent yet">A test event shows whether it can be reached.</Notice>
                )
              }
            </Loading>
          </Card>
          <div class="columns">
            <Settings of={endpoint} />
            <Upkeep of={endpoint} />
          </div>
        </>
      )}
    </Loading>
  );
}

function Trouble({ of }: { of: Endpoint }): VNode | null {
  const trouble = troubleOf(of);
  if (trouble === null) return null;
  return of.status === 'disabled' ? (
    <Banner tone="warn" title={trouble}>
      Its deliveries are held, and are sent when it is enabled.
      {of.disabledBy === 'operator' &&
        ' An operator disabled it, so only an operator can enable it, delete it or change its URL.'}
    </Banner>
  ) : (
    <Banner tone="bad" title={trouble}>
      Open a delivery to see what it answered. An endpoint that keeps failing is disabled.
    </Banner>
  );
}

function Switch({ of }: { of: Endpoint }): VNode | null {
  const { id, status, tenant, disabledBy } = of;
  const isOperator = useSession().tenant === null;
  if (useLocked(of)) return null;
  const enable = (): Promise<string> => call('POST', `/endpoints/${id}/enable`).then(() => 'Enabled the endpoint.');
  const disable = (form: FormData): Promise<string> =>
    call('POST', `/endpoints/${id}/disable`, { reason: form.get('reason') || undefined }).then(
      () => 'Disabled the endpoint.',
    );
  const reason = (
    <Labelled label="Reason" hint="Shown to everyone who can see the endpoint.">
      <input type="text" name="reason" placeholder="Optional" />
    </Labelled>
  );
  const bindsTenant = isOperator && tenant !== null;
  if (status === 'disabled') {
    return (
      <>
        {bindsTenant && disabledBy !== 'operator' && (
          <DialogAction label="Keep disabled" title="Keep this endpoint disabled?" confirm="Keep it" submit={disable}>
            <p>Its tenant can enable it now. After this, only an operator can.</p>
            {reason}
          </DialogAction>
        )}
        <Action label="Enable" tone="primary" run={enable} />
      </>
    );
  }
  return (
    <DialogAction label="Disable" title="Disable this endpoint?" confirm="Disable" submit={disable}>
      <p>Its deliveries, new ones too, are held until it is enabled.{bindsTenant && ' Its tenant cannot enable it.'}</p>
      {reason}
    </DialogAction>
  );
}

function Settings({ of }: { of: Endpoint }): VNode {
  return (
    <Card title="Settings">
      <Facts
        of={{
          Id: <Id value={of.id} what="the id" />,
          Tenant: useSession().tenant === null && of.tenant,
          Events: typesOf(of),
          Headers: of.headerNames.join(', ') || null,
          Limits: `${of.concurrency} at once${of.rateLimit ? `, ${of.rateLimit} a second` : ''}`,
          Timeout: of.timeout,
          Retries: of.retrySchedule && (of.retrySchedule.join(', ') || 'None'),
          Profile: of.profile,
          Added: exact(of.createdAt),
        }}
      />
    </Card>
  );
}

function Upkeep({ of }: { of: Endpoint }): VNode | null {
  const path = `/endpoints/${of.id}`;
  const isLocked = useLocked(of);
  const [secret, setSecret] = useState<string>();
  if (useSession().readOnly) return null;

  async function rotate(form: FormData): Promise<void> {
    setSecret((await call<{ secret: string }>('POST', `${path}/rotate-secret`, Object.fromEntries(form))).secret);
  }
  async function remove(): Promise<string> {
    await call('DELETE', path);
    go('/endpoints');
    return 'Deleted the endpoint.';
  }

  return (
    <Card title="Manage">
      <ul class="rows">
        <li>
          <span>Replace the signing secret</span>
          <DialogAction label="Rotate secret" title="Rotate the signing secret?" confirm="Rotate" submit={rotate}>
            <Labelled label="Keep signing with the old secret too" hint="This gives the endpoint time to switch.">
              <select name="overlap">
                <option value="24h">For 24 hours</option>
                <option value="7d">For 7 days</option>
                <option value="0s">Not at all: it has leaked</option>
              </select>
            </Labelled>
          </DialogAction>
        </li>
        {!isLocked && (
          <li>
            <span>Stop sending for good</span>
            <DialogAction label="Delete" title="Delete this endpoint?" confirm="Delete" tone="danger" submit={remove}>
              <p>Its open deliveries are cancelled, and none can be replayed. This cannot be undone.</p>
            </DialogAction>
          </li>
        )}
      </ul>
      {secret && <SecretDialog secret={secret} onClose={() => setSecret(undefined)} />}
    </Card>
  );
}
