import { randomUUID } from 'node:crypto';
import { type FormField, formFields, formObject, groupFields, splitOnce } from '../body.js';
import type { SchemeEvent } from '../contract.js';
import { contentId, isObject, textAt, toForm, valueAt, withFields } from '../payload.js';
import { type SchemeRequest, optionalHeader } from '../request.js';
import type { SigningDetails } from '../scheme.js';

export const BODY_HASH = 'bodySHA256';
/** Unsigned. A retry keeps it, and each new request has its own. */
export const IDEMPOTENCY_TOKEN = 'i-twilio-idempotency-token';

const RETRY_COUNT = 'RetryCount';
const CALL_ENDED = /^(?:completed|busy|failed|no-answer|canceled)$/;
const ADDED_OR_REMOVED = /^on\w+(?:Added|Removed)$/;

/** A form's fields as Twilio signs them. */
export function joinFields(fields: Iterable<FormField>): string {
  const groups = groupFields(fields);
  return [...groups.keys()]
    .sort()
    .flatMap((name) => [...new Set(groups.get(name))].sort().map((value) => name + value))
    .join('');
}

export function readEvents(request: SchemeRequest): SchemeEvent | SchemeEvent[] {
  const payload = request.body.length === 0 ? formObject(request.query) : request.payload;
  const cloudEvents = cloudEventsIn(payload);
  if (cloudEvents) {
    return cloudEvents.map((item) => ({
      id: textAt(item, 'id'),
      // A CloudEvent's id is unique within its source.
      scope: textAt(item, 'source'),
      type: textAt(item, 'type'),
      payload: item,
    }));
  }
  const id = signedId(request);
  const token = happensOnce(payload) ? undefined : optionalHeader(request, IDEMPOTENCY_TOKEN);
  return { id: token ? contentId([id, token]) : id, type: typeOf(payload), payload };
}

/** Event Streams sends a list of CloudEvents. */
function cloudEventsIn(payload: unknown): unknown[] | undefined {
  const items: unknown[] | undefined = Array.isArray(payload) ? payload : undefined;
  const found = items ?? (textAt(payload, 'specversion') ? [payload] : undefined);
  return found?.every((item) => textAt(item, 'id') && textAt(item, 'type')) ? found : undefined;
}

/** Made of what is signed and not of the bytes, so that reordering or re-escaping a form makes no new event. */
function signedId(request: SchemeRequest): string {
  const { pathname } = new URL(request.url, 'https://host');
  const query = formObject(asFirstAttempt(request.query));
  if (query[BODY_HASH] === undefined) {
    return contentId([pathname, query, joinFields(asFirstAttempt(formFields(request)))]);
  }
  const { payload } = request;
  if (!isObject(payload) || !(RETRY_COUNT in payload)) return contentId([pathname, query, '']);
  return contentId([pathname, { ...query, [BODY_HASH]: undefined }, { ...payload, [RETRY_COUNT]: undefined }]);
}

function asFirstAttempt(fields: Iterable<FormField>): FormField[] {
  return Array.from(fields, ([name, value]) => [name, name === RETRY_COUNT && /^\d+$/.test(value) ? '0' : value]);
}

/**
 * Whether the fields name something that happens once, so that an equal request is a copy whatever its token.
 * Anything else may really repeat: a caller presses 1 twice, or a user writes "yes" twice.
 */
function happensOnce(payload: unknown): boolean {
  const field = (name: string): string => textAt(payload, name) ?? '';
  return Boolean(
    ((field('MessageSid') || field('SmsSid')) && messageStatusOf(payload)) ||
    (field('CallSid') && CALL_ENDED.test(field('CallStatus'))) ||
    (field('RecordingSid') && field('RecordingStatus') === 'completed') ||
    (field('SequenceNumber') && field('Timestamp')) ||
    ADDED_OR_REMOVED.test(field('EventType')),
  );
}

function messageStatusOf(payload: unknown): string | undefined {
  return textAt(payload, 'MessageStatus') ?? textAt(payload, 'SmsStatus');
}

function typeOf(payload: unknown): string | undefined {
  const event = textAt(payload, 'EventType');
  const call = textAt(payload, 'CallStatus');
  const message = messageStatusOf(payload);
  // WhatsApp and RCS add an EventType in capitals to a message's status callback.
  if (message && event && event === event.toUpperCase()) return `message.${event === 'READ' ? 'read' : message}`;
  return event ?? (call && `call.${call}`) ?? (message && `message.${message}`);
}

/** The body for `signWebhook`: JSON for Event Streams, and otherwise a form. */
export function composeBody(payload: unknown, { id, type }: SigningDetails): unknown {
  if (Array.isArray(payload) || valueAt(payload, 'specversion')) return withFields(payload, { id, type });
  if (type?.startsWith('com.twilio.')) return [{ specversion: '1.0', id: id ?? randomUUID(), type, data: payload }];
  if (type === undefined || type === typeOf(payload)) return toForm(payload);
  const [kind, status] = splitOnce(type, '.');
  const field = status && (kind === 'call' ? 'CallStatus' : kind === 'message' && 'MessageStatus');
  return toForm(withFields(payload, field ? { [field]: status } : { EventType: type }));
}
