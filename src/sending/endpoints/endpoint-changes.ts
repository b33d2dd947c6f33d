import { WebhookInputError } from '../../common/errors.js';
import type { Sender } from '../sender.js';
import { checkCustomHeaders } from '../transport/custom-headers.js';
import { DEFAULT_CONCURRENCY, type EndpointChanges, type EndpointSecrets, type EndpointSettings } from './endpoint.js';

const MOST_PREVIOUS_SECRETS = 4;

export const DEFAULT_SETTINGS: Omit<EndpointSettings, 'url'> = {
  description: null,
  eventTypes: ['*'],
  headerNames: [],
  profile: null,
  concurrency: DEFAULT_CONCURRENCY,
  rateLimit: null,
  retrySchedule: null,
  timeout: null,
};

/** Checks what depends on the module's options, and parts what is stored in clear from what is encrypted. */
export async function checkChanges(
  { url, headers, secret, ...rest }: EndpointChanges,
  { policy, settings: outbound }: Sender,
): Promise<{ settings: Partial<EndpointSettings>; secrets: Partial<EndpointSecrets> }> {
  const profiles = Object.keys(outbound.options.profiles ?? {});
  if (rest.profile != null && !profiles.includes(rest.profile)) {
    throw new WebhookInputError(
      `profile must name one of outbound.profiles, which has ${profiles.join(', ') || 'none'}.`,
    );
  }
  const given = Object.entries(rest).filter(([name, value]) => name in DEFAULT_SETTINGS && value !== undefined);
  const settings: Partial<EndpointSettings> = Object.fromEntries(
    given.map(([name, value]) => [name, value ?? DEFAULT_SETTINGS[name as keyof typeof DEFAULT_SETTINGS]]),
  );
  const secrets: Partial<EndpointSecrets> = secret === undefined ? {} : { secret, previous: [] };
  if (headers !== undefined) {
    secrets.headers = checkCustomHeaders(headers ?? {});
    settings.headerNames = Object.keys(secrets.headers);
  }
  if (url !== undefined) settings.url = (await policy.checkDestination(url)).href;
  return { settings, secrets };
}

/** No earlier secret outlasts this overlap, so '0s' after a leak ends them all. */
export function rotated(secrets: EndpointSecrets, secret: string, now: number, overlapMs: number): EndpointSecrets {
  const endsAt = now + overlapMs;
  const previous = [
    { secret: secrets.secret, endsAt },
    ...secrets.previous.map((old) => ({ ...old, endsAt: Math.min(old.endsAt, endsAt) })),
  ];
  return { ...secrets, secret, previous: previous.filter((old) => old.endsAt > now).slice(0, MOST_PREVIOUS_SECRETS) };
}
