import type { SchemeEvent } from '../contract.js';
import { type JsonObject, batchItems, contentId, isObject, textAt } from '../payload.js';

/** The lists in a WhatsApp change. Each of their items is an event of its own. */
const WHATSAPP_LISTS = ['messages', 'statuses', 'message_echoes', 'calls'];
/** A contact is named by phone number or by user id, and an item names its sender or recipient in either way. */
const CONTACT_NAMES = ['wa_id', 'user_id'];
const ITEM_NAMES = ['from', 'recipient_id', 'from_user_id', 'recipient_user_id'];
/** The fields whose changes each announce one new thing, with the members that may hold its id. */
const NEW_THING_IDS = new Map<unknown, readonly string[]>([
  ['leadgen', ['leadgen_id']],
  ['comments', ['id', 'comment_id']],
  ['live_comments', ['id', 'comment_id']],
  ['mentions', ['comment_id', 'media_id']],
]);

/** The events of one entry. Each payload is the item, with the `object` and `entry` that say whose it is. */
export function eventsOf(object: unknown, { changes, messaging, standby, ...entry }: JsonObject): SchemeEvent[] {
  const { id, time, ...inline } = entry;
  const event = (type: string | undefined, item: JsonObject): SchemeEvent => ({
    // The entry's time may be that of the batch, so it counts only where nothing else tells two events apart.
    id: contentId([object, id, happensOnce(item) ? null : time, item]),
    type,
    payload: { object, entry: { id, time }, ...item },
  });
  const changeEvents = (list: unknown): SchemeEvent[] =>
    batchItems(list)
      .flatMap(splitChange)
      .map((change) => event(textAt(change, 'field'), change));
  if (!changes && !messaging && !standby) {
    // Instagram Login puts its one change on the entry itself.
    return textAt(entry, 'field') ? changeEvents(inline) : [event(textAt({ object }, 'object'), entry)];
  }
  return [
    ...changeEvents(changes ?? []),
    ...batchItems(messaging ?? []).map((item) => event('messaging', item)),
    ...batchItems(standby ?? []).map((item) => event('standby', item)),
  ];
}

/** Whether an equal item can only be a copy. A post can be hidden twice, and a name can change back. */
function happensOnce({ timestamp, field, value }: JsonObject): boolean {
  if (timestamp !== undefined) return true;
  if (!isObject(value)) return false;
  if (NEW_THING_IDS.get(field)?.some((name) => textAt(value, name))) return true;
  if (value.verb === 'add')
    return value.created_time !== undefined || (value.item === 'comment' && 'comment_id' in value);
  return listedItems(value).some(([, item]) => textAt(item, 'id'));
}

function listedItems(value: JsonObject): [list: string, item: unknown][] {
  return WHATSAPP_LISTS.flatMap((list) => {
    const items = value[list];
    return Array.isArray(items) ? items.map((item): [string, unknown] => [list, item]) : [];
  });
}

/** One change for each message or status, shaped as if WhatsApp had sent it alone. */
function splitChange(change: JsonObject): JsonObject[] {
  const { value } = change;
  if (!isObject(value)) return [change];
  const items = listedItems(value);
  const contacts = Array.isArray(value.contacts) ? value.contacts.filter(isObject) : [];
  if (items.length === 0 || (items.length === 1 && contacts.length <= 1)) return [change];
  const shared = Object.fromEntries(
    Object.entries(value).filter(([name]) => name !== 'contacts' && !WHATSAPP_LISTS.includes(name)),
  );
  const byName = new Map(contacts.flatMap((contact) => namesIn(contact, CONTACT_NAMES).map((name) => [name, contact])));
  const claims = items.map(([, item]) => new Set(namesIn(item, ITEM_NAMES).flatMap((name) => byName.get(name) ?? [])));
  const claimed = new Set(claims.flatMap((own) => [...own]));
  // WhatsApp may spell a number in two ways, so an item without a contact gets those that no other item has.
  const unclaimed = [...new Set(byName.values())].filter((contact) => !claimed.has(contact));
  unclaimed.push(...contacts.filter((contact) => namesIn(contact, CONTACT_NAMES).length === 0));
  return items.map(([list, item], index) => {
    const own = claims[index]!.size > 0 ? [...claims[index]!] : unclaimed;
    return { ...change, value: { ...shared, ...(own.length > 0 && { contacts: own }), [list]: [item] } };
  });
}

function namesIn(holder: unknown, members: readonly string[]): string[] {
  return members.flatMap((member) => textAt(holder, member) ?? []);
}
