import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Endpoint } from '../api.js';
import { useSession } from '../data.js';
import { Dialog } from '../parts/actions.js';
import { Id } from '../parts/content.js';

export function Labelled({
  label,
  hint,
  children,
}: {
  label: string;
  hint?: string;
  children: ComponentChildren;
}): VNode {
  return (
    <label class="field">
      {label}
      {children}
      {hint && <small>{hint}</small>}
    </label>
  );
}

type Settings = Record<string, unknown>;

const FIRST_VALUES = 'firstValues';

/** As a field gives it back, or it would count as edited: on one line, and trimmed. */
const textOf = (value: unknown): string =>
  [value ?? '']
    .flat()
    .join(', ')
    .replace(/[\r\n]+/g, ' ')
    .trim();

const textsOf = (endpoint: Endpoint | undefined): Record<string, string> =>
  Object.fromEntries(Object.entries(endpoint ?? {}).map(([name, value]) => [name, textOf(value)]));

/** Whether the viewer is a tenant whose endpoint an operator has disabled. */
export function useLocked(endpoint: Endpoint | undefined): boolean {
  return useSession().tenant !== null && endpoint?.disabledBy === 'operator';
}

export function EndpointFields({ of }: { of?: Endpoint }): VNode {
  const isLocked = useLocked(of);
  const { tenant, profiles } = useSession();
  // As when the form opened, whatever is loaded behind it.
  const [texts] = useState(() => textsOf(of));
  const text = (name: string, placeholder?: string): VNode => (
    <input type="text" name={name} defaultValue={texts[name]} placeholder={placeholder} spellcheck={false} />
  );
  const number = (name: string, placeholder: string): VNode => (
    <input type="number" step="any" name={name} defaultValue={texts[name]} placeholder={placeholder} />
  );
  const headerNames = texts.headerNames;

  return (
    <>
      <input type="hidden" name={FIRST_VALUES} value={JSON.stringify(texts)} />
      <Labelled
        label="URL"
        hint={isLocked ? 'An operator disabled this endpoint, so its address cannot change.' : undefined}
      >
        <input
          type="url"
          name="url"
          required
          readOnly={isLocked}
          defaultValue={texts.url}
          placeholder="https://example.com/webhooks"
        />
      </Labelled>
      <Labelled label="Description">{text('description', 'Optional')}</Labelled>
      <Labelled label="Event types" hint="Separate them with commas. A trailing * matches any rest, as in invoice.*">
        {text('eventTypes', 'All')}
      </Labelled>
      {tenant === null && !of && (
        <Labelled
          label="Tenant"
          hint="It gets this tenant's events only. With none, it gets the events that have none."
        >
          {text('tenant', 'None')}
        </Labelled>
      )}
      <details>
        <summary>Headers{tenant === null && ' and limits'}</summary>
        <Labelled
          label="Headers"
          hint={
            headerNames
              ? `Set now: ${headerNames}. Anything entered here replaces them all.`
              : 'One a line. Values are never shown again.'
          }
        >
          <textarea name="headers" rows={2} placeholder="Authorization: Bearer …" spellcheck={false} />
        </Labelled>
        {headerNames && (
          <label class="check">
            <input type="checkbox" name="removeHeaders" /> Remove the current headers
          </label>
        )}
        {tenant === null && (
          <div class="pairs">
            <Labelled label="Requests at once">{number('concurrency', '10')}</Labelled>
            <Labelled label="Requests a second">{number('rateLimit', 'No limit')}</Labelled>
            <Labelled label="Timeout">{text('timeout', 'Default, or e.g. 10s')}</Labelled>
            <Labelled label="Waits between attempts">{text('retrySchedule', 'Default, or e.g. 30s, 5m')}</Labelled>
            {profiles.length > 0 && (
              <Labelled label="Profile">
                <select name="profile">
                  {['', ...new Set([...profiles, texts.profile].filter(Boolean))].map((name) => (
                    <option key={name} value={name} selected={name === texts.profile}>
                      {name || 'None'}
                    </option>
                  ))}
                </select>
              </Labelled>
            )}
          </div>
        )}
      </details>
    </>
  );
}

const listFrom = (text: string, separator: string): string[] =>
  text.split(separator).flatMap((part) => part.trim() || []);

function headerFrom(line: string): [string, string] {
  const [, name, value] = /^([^:]+):(.*)$/.exec(line) ?? [];
  if (name === undefined) throw new Error('Write each header on a line of its own, as Name: value.');
  return [name.trim(), value!.trim()];
}

const READERS: Record<string, (text: string) => unknown> = {
  eventTypes: (text) => listFrom(text, ','),
  retrySchedule: (text) => listFrom(text, ','),
  headers: (text) => Object.fromEntries(listFrom(text, '\n').map(headerFrom)),
  concurrency: Number,
  rateLimit: Number,
};

/** Only what was edited, so that saving cannot undo someone else's change. An emptied field asks for its default. */
export function settingsFrom(form: FormData): Settings {
  const { [FIRST_VALUES]: first, removeHeaders, ...fields } = Object.fromEntries(form) as Record<string, string>;
  const before = JSON.parse(first!) as Record<string, string>;
  const settings: Settings = removeHeaders ? { headers: null } : {};
  for (const [name, typed] of Object.entries(fields)) {
    const text = typed.trim();
    if (text !== (before[name] ?? '')) settings[name] = text === '' ? null : (READERS[name] ?? String)(text);
  }
  return settings;
}

export function SecretDialog({ secret, onClose }: { secret: string; onClose: () => void }): VNode {
  return (
    <Dialog title="Copy the signing secret" confirm="I have saved it" onClose={onClose}>
      <p>It is shown only this once. The endpoint uses it to verify requests, with any Standard Webhooks library.</p>
      <div class="secret">
        <Id value={secret} what="the secret" />
      </div>
    </Dialog>
  );
}
