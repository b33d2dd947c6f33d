/** Apps hold dedupe keys made of these ids and types. If one changes, a retry from before the upgrade runs again. */
import { receive, signed, sourceOf } from './samples.js';

const TOKEN = { 'i-twilio-idempotency-token': 'a' };
const NO_KEY = { 'idempotency-key': '' };
const adyen = (eventCode: string, fields = {}) => ({
  payload: { pspReference: 'P1', originalReference: 'P0', eventCode, success: 'true', ...fields },
});
const twilio = (payload: object, headers: object = TOKEN) => ({ payload, headers });
const meta = (entry: object) => ({ payload: { object: 'page', entry: [{ id: '100', ...entry }] } });
const whatsApp = (value: object) => meta({ changes: [{ field: 'messages', value }] });

it.each<[string, object, string, string | undefined]>([
  ['adyen', adyen('REFUND'), 'P1:REFUND:true', 'REFUND'],
  ['adyen', adyen('REPORT_AVAILABLE', { merchantAccountCode: 'M' }), 'P1:REPORT_AVAILABLE:true:M', 'REPORT_AVAILABLE'],
  [
    'adyen',
    adyen('CHARGEBACK', { additionalData: { disputeStatus: 'Undefended' } }),
    'P1:CHARGEBACK:true',
    'CHARGEBACK',
  ],
  [
    'adyen',
    adyen('SECOND_CHARGEBACK', { additionalData: { disputeStatus: 'Lost' } }),
    'P1:SECOND_CHARGEBACK:true',
    'SECOND_CHARGEBACK',
  ],
  [
    'adyen',
    { payload: { type: 'balancePlatform.x', data: { id: 1 } } },
    'f9dbb1feae9e5b9c9a80e3b859be2d8ac003ff4ee0118b2c4479d3f430da9fd8',
    'balancePlatform.x',
  ],
  [
    'twilio',
    twilio({ MessageSid: 'SM1', MessageStatus: 'sent' }),
    '340169e11eb1074764f5879c9c86d64e0eb38f5e270caa0fdbc109d7bf6eddd0',
    'message.sent',
  ],
  [
    'twilio',
    twilio({ MessageSid: 'SM1', SmsStatus: 'received', Body: 'yes' }),
    'ea24d1a0f399558bb40b1bfc0250337d7fd8f16c4171be04add24f164579827a',
    'message.received',
  ],
  [
    'twilio',
    twilio({ CallSid: 'CA1', CallStatus: 'completed' }),
    'e2d3307e41bc0877a482956bf23f7725163b2038b7b0feeb140f268ccf61ddb4',
    'call.completed',
  ],
  [
    'twilio',
    twilio({ CallStatus: 'ringing', SequenceNumber: '1', Timestamp: 'Sat' }),
    '455f8f93ccd8f426be8696afd52789e46b3db5172e0bc3594be16f6cc1c53259',
    'call.ringing',
  ],
  [
    'twilio',
    twilio({ RecordingSid: 'RE1', RecordingStatus: 'completed' }),
    '048cf00e2031da39ab09fab2673475cbff5e2f4b872f43610c4b6993326e494f',
    undefined,
  ],
  [
    'twilio',
    twilio({ EventType: 'onMessageAdded', MessageSid: 'IM1', RetryCount: '0' }),
    'e209419a3a627cddab868c74fa53bdca1f0a0a8bd063e8ea94229e84b8d70a46',
    'onMessageAdded',
  ],
  [
    'twilio',
    twilio({ CallStatus: 'in-progress', Digits: '1' }, {}),
    '3d0853a67a78bfd73362fde616d206a961cb2ac0152d00085f7c491075cc02db',
    'call.in-progress',
  ],
  [
    'slack',
    { payload: { type: 'view_submission', trigger_id: '1.2' } },
    'f09c14f74470ea1e596d80ca175f93464a5dc911609de9be59f887bd160b4edf',
    'view_submission',
  ],
  [
    'slack',
    { payload: { type: 'app_rate_limited', minute_rate_limited: 1 } },
    'b1ed28a7ae67f990948dd383231b27a801e0ea5eb15abc3a00b47aac2126545c',
    'app_rate_limited',
  ],
  ['github', { id: 'd1', type: 'issues.opened' }, 'd1', 'issues.opened'],
  ['gitlab-token', { id: 'k1', type: 'push', headers: { 'x-gitlab-event-uuid': 'a' } }, 'k1', 'push'],
  [
    'gitlab-token',
    { type: 'push', headers: NO_KEY },
    '5aec989f2c585582681164c3b6230c095911561d1f6e91cdc4f89eab116843b0',
    'push',
  ],
  [
    'razorpay',
    { type: 'order.paid', headers: { 'x-razorpay-event-id': '' } },
    '31b6e6c97b235c4257595645551567b54c27d11d4a2f1c66f3762a8faec39113',
    'order.paid',
  ],
  ['sendgrid', { type: 'open' }, '0251ace15a8a95ddcf9178900f0814d3a25d95be7e33c0e7b185ba8e6b84a4d6-1', 'open'],
  [
    'meta',
    whatsApp({ statuses: [{ id: 'A', status: 'sent' }] }),
    'b72e133a50d615fea0ed21c00ac237c799dade40a2c75243bf129cc56729aa32',
    'messages',
  ],
  [
    'meta',
    whatsApp({ contacts: [{ wa_id: '1' }], messages: [{ id: 'A', from: '1' }] }),
    '91dadf76630bf13f94ed0ed98e535d4d2431e135ff4608ee4f40e193f1f54a46',
    'messages',
  ],
  [
    'meta',
    meta({ time: 1, messaging: [{ timestamp: 5, message: { mid: 'm' } }] }),
    'f0648db3511496939757cfc6c024ddeb476f7a0d4c49a1155ebd7466a76425c8',
    'messaging',
  ],
  [
    'meta',
    meta({ time: 1, changes: [{ field: 'feed', value: { verb: 'edited' } }] }),
    '855f4cbc7d885c0e4696f2e79f2008ace325519a8198b8d341a61d77d5fb6f62',
    'feed',
  ],
  [
    'meta',
    meta({ time: 1, changed_fields: ['name'] }),
    'c833626007d07381968c8316bedd1e17007e04fd02397acdfed302ca4827369e',
    'page',
  ],
])('%s keeps the key of %j', (name, input, id, type) => {
  const { events } = receive(sourceOf(name), signed(name, input));
  expect(events.map((event: any) => [event.id, event.type, event.scope])).toEqual([[id, type, undefined]]);
});
