import { useSchemesApp } from './rig.js';
import { sourceOf } from './samples.js';

const { run } = useSchemesApp(
  { issues: sourceOf('linear'), calls: sourceOf('twilio') },
  { issues: 'Issue', calls: 'call' },
);
const typesOf = (events: { type: string }[]) => events.map(({ type }) => type).sort();

const adyen = (eventCode: string, fields: object = {}) => ({
  payload: { pspReference: 'P1', eventCode, success: 'true', eventDate: '2027-01-02T10:00:00+01:00', ...fields },
});
const comment = (stage: string, explanation = 'x') =>
  adyen('ISSUER_COMMENTS', {
    additionalData: { 'issuerComments.type': stage, 'issuerComments.explanation': explanation },
  });
const dispute = (code: string, disputeStatus: string) => adyen(code, { additionalData: { disputeStatus } });
const LATER = { eventDate: '2027-01-03T10:00:00+01:00' };

const twilio = (payload: object | string, token: string) => ({
  payload,
  headers: { 'I-Twilio-Idempotency-Token': token },
});
const PRESS = { CallSid: 'CA1', CallStatus: 'in-progress', Digits: '1' };
const YES = { EventType: 'onMessageAdd', ConversationSid: 'CH1', Body: 'yes', RetryCount: '0' };

const startedAt = Date.now();
const at = (secondsAgo: number, input: object) => ({ ...input, timestamp: startedAt - secondsAgo * 1000 });
const SEARCH = { payload: { type: 'block_suggestion', action_id: 'pick', value: 'an' } };
const CONTACT = { payload: { vid: 1, email: 'a@example.com' } };

const hook = (id: string) => ({ id: 'd1', type: 'push', headers: { 'X-GitHub-Hook-ID': id } });
const oldGitLab = (event: string, webhook = '', ref = 'main') => ({
  payload: { object_kind: 'push', ref },
  headers: { 'Idempotency-Key': '', 'X-Gitlab-Event-UUID': event, 'X-Gitlab-Webhook-UUID': webhook },
});

const meta = (object: string, entry: object) => ({ payload: { object, entry: [{ id: '100', ...entry }] } });
const change = (time: number, field: string, value: unknown) => meta('page', { time, changes: [{ field, value }] });
const whatsApp = (value: object, time?: number) =>
  meta('whatsapp_business_account', { time, changes: [{ field: 'messages', value: { ...PHONE, ...value } }] });
const PHONE = { messaging_product: 'whatsapp', metadata: { phone_number_id: '7' } };
const status = (id: string, status = 'sent') => ({ id, status, timestamp: '5', recipient_id: '49' });
const message = (id: string, from: string) => ({ id, from, timestamp: '5', text: { body: 'yes' } });
const contact = (wa_id: string) => ({ wa_id, profile: { name: `Name of ${wa_id}` } });
const HIDE = { item: 'comment', verb: 'hide', comment_id: 'c1', created_time: 1 };

describe('two real events both run, and neither runs again', () => {
  it.each<[string, string, object, object]>([
    [
      'adyen',
      'two payments with one token',
      adyen('RECURRING_CONTRACT', { originalReference: 'A' }),
      adyen('RECURRING_CONTRACT', { originalReference: 'B' }),
    ],
    ['adyen', 'comments at two stages', comment('chargeback'), comment('preArbitration')],
    ['adyen', 'two comments at one stage', comment('chargeback'), comment('chargeback', 'y')],
    ['adyen', 'two rescue attempts', adyen('AUTORESCUE_NEXT_ATTEMPT'), adyen('AUTORESCUE_NEXT_ATTEMPT', LATER)],
    ['adyen', 'two defences', adyen('INFORMATION_SUPPLIED'), adyen('INFORMATION_SUPPLIED', LATER)],
    [
      'adyen',
      'a reversal that is won',
      dispute('CHARGEBACK_REVERSED', 'Pending'),
      dispute('CHARGEBACK_REVERSED', 'Won'),
    ],
    ['twilio', 'a key pressed twice', twilio(PRESS, 'a'), twilio(PRESS, 'b')],
    ['twilio', '"yes" written twice', twilio(YES, 'a'), twilio(YES, 'b')],
    ['twilio', 'equal JSON', twilio(JSON.stringify(YES), 'a'), twilio(JSON.stringify(YES), 'b')],
    ['twilio', 'two ids given to signWebhook', { payload: PRESS, id: 'a' }, { payload: PRESS, id: 'b' }],
    [
      'twilio',
      'one CloudEvent id from two sources',
      { payload: [{ id: 'E1', type: 't', source: '/a' }] },
      { payload: [{ id: 'E1', type: 't', source: '/b' }] },
    ],
    ['slack', 'one search, minutes apart', at(120, SEARCH), at(0, SEARCH)],
    ['hubspot', 'a contact that passes a workflow twice', at(120, CONTACT), at(0, CONTACT)],
    ['hubspot', 'two workflows at once', at(0, { ...CONTACT, url: '/hubspot?flow=1' }), at(0, CONTACT)],
    ['github', 'one delivery id from two hooks', hook('1'), hook('2')],
    ['gitlab-token', 'equal bodies with two event UUIDs', oldGitLab('a'), oldGitLab('b')],
    ['gitlab-token', 'one event from two hooks', oldGitLab('a', '1'), oldGitLab('a', '2')],
    ['gitlab-token', 'chained events that share a UUID', oldGitLab('a'), oldGitLab('a', '', 'next')],
    ['meta', 'two leads', change(1, 'leadgen', { leadgen_id: 1 }), change(1, 'leadgen', { leadgen_id: 2 })],
    ['meta', 'a name that changes back', change(1, 'name', 'Ann'), change(3, 'name', 'Ann')],
    ['meta', 'a comment hidden twice', change(1, 'feed', HIDE), change(3, 'feed', HIDE)],
    [
      'meta',
      'two statuses of one message',
      whatsApp({ statuses: [status('A')] }),
      whatsApp({ statuses: [status('A', 'read')] }),
    ],
  ])('%s: %s', async (name, _, first, second) => {
    expect(await run(name, first, second, first, second)).toHaveLength(2);
  });
});

describe('a copy that differs does not run', () => {
  const underTwoTokens = (payload: object) => [twilio(payload, 'a'), twilio(payload, 'b')] as const;
  const atTwoTimes = (field: string, value: object) => [change(1, field, value), change(9, field, value)] as const;
  const CLICK = { payload: { type: 'block_actions', actions: [{ action_ts: '1.2' }] } };

  it.each<readonly [string, string, object, object]>([
    ['adyen', 'an authorisation with a later date', adyen('AUTHORISATION'), adyen('AUTHORISATION', LATER)],
    [
      'adyen',
      'a token with a later date',
      adyen('RECURRING_CONTRACT', { originalReference: 'A' }),
      adyen('RECURRING_CONTRACT', { originalReference: 'A', ...LATER }),
    ],
    ['twilio', 'a higher RetryCount', twilio(YES, 'a'), twilio({ ...YES, RetryCount: '1' }, 'a')],
    ['twilio', 'a higher RetryCount, with no token', { payload: YES }, { payload: { ...YES, RetryCount: '2' } }],
    [
      'twilio',
      'a higher RetryCount in JSON',
      twilio(JSON.stringify(YES), 'a'),
      twilio(JSON.stringify({ ...YES, RetryCount: '1' }), 'a'),
    ],
    [
      'twilio',
      'a higher RetryCount in the query',
      { payload: '', url: '/twilio?a=1&RetryCount=0' },
      { payload: '', url: '/twilio?a=1&RetryCount=1' },
    ],
    ['twilio', 'a text message under a new token', ...underTwoTokens({ SmsSid: 'SM1', SmsStatus: 'received' })],
    ['twilio', 'the end of a call under a new token', ...underTwoTokens({ CallSid: 'CA1', CallStatus: 'completed' })],
    ['twilio', 'an added message under a new token', ...underTwoTokens({ EventType: 'onMessageAdded' })],
    ['slack', 'a command signed anew', at(60, { type: '/go', id: '1' }), at(0, { type: '/go', id: '1' })],
    ['slack', 'a click signed anew', at(60, CLICK), at(0, CLICK)],
    [
      'hubspot',
      'an action signed anew',
      at(60, { payload: { callbackId: 'c' } }),
      at(0, { payload: { callbackId: 'c' } }),
    ],
    ['meta', 'a lead', ...atTwoTimes('leadgen', { leadgen_id: '4', created_time: 1 })],
    ['meta', 'an Instagram comment', ...atTwoTimes('comments', { id: '4', text: 'hi' })],
    ['meta', 'a mention', ...atTwoTimes('mentions', { media_id: '4' })],
    ['meta', 'a new post', ...atTwoTimes('feed', { item: 'status', verb: 'add', post_id: '4', created_time: 1 })],
    ['meta', 'a status', whatsApp({ statuses: [status('A')] }, 1), whatsApp({ statuses: [status('A')] }, 9)],
  ])('%s: %s', async (name, _, first, copy) => {
    expect(await run(name, first, copy)).toHaveLength(1);
  });
});

describe('a batch that is put together anew', () => {
  const valuesOf = (events: { payload: any }[]) => events.map(({ payload }) => payload.value);

  it('runs each WhatsApp status once, in the shape of a lone one', async () => {
    const [a, b, c] = ['A', 'B', 'C'].map((id) => status(id));
    const events = await run('meta', ...[[a, b], [a], [c, b]].map((statuses) => whatsApp({ statuses })));
    expect(events).toHaveLength(3);
    expect(events.map(({ payload }) => payload)).toEqual(
      expect.arrayContaining(
        [a, b, c].map((one) => ({
          object: 'whatsapp_business_account',
          entry: { id: '100' },
          field: 'messages',
          value: { ...PHONE, statuses: [one] },
        })),
      ),
    );
  });

  it('gives each WhatsApp message its own contact', async () => {
    const alone = [
      { contacts: [contact('1')], messages: [message('A', '1')] },
      { contacts: [contact('2')], messages: [message('B', '2')] },
      { statuses: [status('C')] },
    ];
    const together = {
      contacts: [contact('2'), contact('1')],
      messages: [message('A', '1'), message('B', '2')],
      statuses: [status('C')],
    };
    const values = valuesOf(await run('meta', ...[together, ...alone].map((value) => whatsApp(value))));
    expect(values).toHaveLength(3);
    expect(values).toEqual(expect.arrayContaining(alone.map((value) => ({ ...PHONE, ...value }))));
  });

  it('gives a contact once to each message, although WhatsApp lists it for each', async () => {
    const contacts = [contact('1'), contact('1')];
    const messages = [message('A', '1'), message('B', '1')];
    const alone = { contacts: [contact('1')], messages: [messages[0]] };
    const values = valuesOf(await run('meta', whatsApp({ contacts, messages }), whatsApp(alone)));
    expect(values.map((value) => value.contacts)).toEqual([alone.contacts, alone.contacts]);
  });

  it('keeps a contact whose number is spelled otherwise than the sender', async () => {
    const contacts = [contact('5215')];
    const events = await run('meta', whatsApp({ contacts, messages: [message('A', '525'), message('B', '525')] }));
    expect(valuesOf(events).map((value) => value.contacts)).toEqual([contacts, contacts]);
  });

  it("runs each of Twilio's CloudEvents once, by its id and type", async () => {
    const [sent, read] = ['sent', 'read'].map((name) => ({
      specversion: '1.0',
      id: `EZ-${name}`,
      type: `com.twilio.messaging.message.${name}`,
      data: { messageSid: 'SM1' },
    }));
    const events = await run('twilio', ...[[sent, read], [read], sent, []].map((payload) => ({ payload })));
    expect(events).toHaveLength(2);
    for (const item of [sent!, read!])
      expect(events.find(({ id }) => id === item.id)).toMatchObject({ type: item.type, payload: item });
  });
});

describe('the type', () => {
  const receipt = (EventType: string, MessageStatus: string) => ({ payload: { EventType, MessageStatus } });

  it.each<[string, string, object]>([
    ['twilio', 'message.read', receipt('READ', 'read')],
    ['twilio', 'message.read', receipt('READ', 'delivered')],
    ['twilio', 'message.delivered', receipt('DELIVERED', 'delivered')],
    ['twilio', 'message.failed', receipt('UNDELIVERED', 'failed')],
    ['twilio', 'onDeliveryUpdated', receipt('onDeliveryUpdated', 'read')],
    ['twilio', 'com.twilio.voice.call.ended', { type: 'com.twilio.voice.call.ended' }],
    ['adyen', 'ACCOUNT_CREATED', { payload: JSON.stringify({ eventType: 'ACCOUNT_CREATED', content: {} }) }],
    ['adyen', 'ACCOUNT_CLOSED', { payload: { content: {} }, type: 'ACCOUNT_CLOSED' }],
  ])('of %s is %s', async (name, type, input) => {
    expect(typesOf(await run(name, input))).toEqual([type]);
  });

  it('of an Instagram Login change is its field', async () => {
    const item = { field: 'comments', value: { id: '4', text: 'hi' } };
    const events = await run('meta', meta('instagram', { time: 1, ...item }), meta('instagram', { time: 2, ...item }));
    expect(typesOf(events)).toEqual(['comments']);
    expect(events[0]!.payload).toEqual({ object: 'instagram', entry: { id: '100', time: 1 }, ...item });
  });
});

it.each([
  ['issues', ['Issue.create', 'Issue.remove'], 'IssueLabel.create'],
  ['calls', ['call.completed', 'call.ringing'], 'message.sent'],
])('gives the handler of %s every action', async (name, types, other) => {
  expect(typesOf(await run(name, ...[...types, other].map((type) => ({ type }))))).toEqual(types);
});

it("keeps GitHub's delivery id as the id of both hooks' events", async () => {
  expect((await run('github', hook('1'), hook('2'))).map(({ id }) => id)).toEqual(['d1', 'd1']);
});
