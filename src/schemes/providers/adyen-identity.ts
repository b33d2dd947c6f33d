import { type JsonObject, contentId, textAt, withFields } from '../payload.js';

/** These come several times under one `pspReference`, and no signed field tells them apart. */
const REPEATING_CODES: readonly unknown[] = ['ISSUER_COMMENTS', 'INFORMATION_SUPPLIED', 'AUTORESCUE_NEXT_ATTEMPT'];

/** These can come with several values of `disputeStatus`. Each is listed with its first, which needs no mention. */
const FIRST_DISPUTE_STATUS = new Map<unknown, string>([
  ['REQUEST_FOR_INFORMATION', 'Unresponded'],
  ['NOTIFICATION_OF_CHARGEBACK', 'Undefended'],
  ['CHARGEBACK', 'Undefended'],
  ['CHARGEBACK_REVERSED', 'Pending'],
]);

/** The id of a notification item. Adyen's duplicates may differ in their other fields, so few of those count. */
export function itemId(item: JsonObject): string {
  return [item.pspReference, item.eventCode, item.success, ...occurrenceOf(item)].join(':');
}

/** What tells two events of one code apart, where `pspReference` names something that has several. */
function occurrenceOf(item: JsonObject): unknown[] {
  const { eventCode } = item;
  // A report's pspReference is its file name, which does not name the merchant account.
  if (eventCode === 'REPORT_AVAILABLE') return [item.merchantAccountCode];
  // Here it is the stored token, which each payment with the same card announces again.
  if (eventCode === 'RECURRING_CONTRACT') return item.originalReference ? [item.originalReference] : [];
  // The signature is left out, since it changes with the key.
  if (REPEATING_CODES.includes(eventCode)) return [contentId(withFields(item, { 'additionalData.hmacSignature': '' }))];
  const status = textAt(item, 'additionalData.disputeStatus');
  const first = FIRST_DISPUTE_STATUS.get(eventCode);
  return first && status && status !== first ? [status] : [];
}
