import { STATUS_CODES } from 'node:http';
import { messageOf } from '../common/errors.js';
import type {
  BoundScheme,
  RequestContent,
  SchemeEvent,
  VerificationClock,
  VerifiedRequest,
  WebhookReply,
} from './contract.js';
import { headerBytes } from './header-text.js';
import { asText, eventInBody } from './payload.js';
import { findScheme } from './registry.js';
import { WebhookRejection } from './rejection.js';
import { RequestHead, SchemeRequest } from './request.js';
import { MIB, type WebhookScheme } from './scheme.js';
import { SchemeSettings } from './settings.js';

type AnyScheme = WebhookScheme<unknown>;

interface ParsedKeys {
  readonly keys: unknown;
  readonly secrets: readonly string[];
}

const DEFAULT_TOLERANCE_MS = 5 * 60_000;
const DEFAULT_EVENT = eventInBody('id', 'type');
const OK: WebhookReply = { status: 200 };

/** Applies a source's options to its scheme, and adds what every scheme gets: the window and safe failures. */
export function bindScheme(options: Readonly<Record<string, unknown>>, label: string): BoundScheme {
  const scheme = findScheme(options, label);
  return {
    name: scheme.name,
    methods: scheme.methods ?? ['POST'],
    bodyLimit: scheme.bodyLimit ?? 5 * MIB,
    tolerance: scheme.tolerance ?? (scheme.signedAt || scheme.verifiedAt ? DEFAULT_TOLERANCE_MS : false),
    signsUrl: scheme.signsUrl ?? false,
    optionNames: scheme.optionNames ?? ['secret'],
    credentials: scheme.credentials ?? {},
    hasActions: scheme.hasActions ?? false,
    refusal(status) {
      const message = STATUS_CODES[status] ?? 'Refused';
      return { status, body: scheme.refusalBody?.(message) ?? message };
    },
    checkHeaders(request, clock) {
      try {
        const head = new RequestHead(request);
        if (!scheme.unsignedHandshake?.isPossible(head)) checkHead(scheme, head, clock);
      } catch (thrown) {
        throw unauthorized(scheme, thrown, []);
      }
    },
    verifier(material) {
      const settings = new SchemeSettings(material, label);
      const keys = scheme.keys ? scheme.keys(settings) : settings.list('secret');
      const secrets = secretsOf(scheme, settings, keys);
      return {
        verify(request, clock) {
          try {
            return { secrets, read: verify(scheme, new SchemeRequest(request), { keys, secrets }, clock) };
          } catch (thrown) {
            throw unauthorized(scheme, thrown, secrets);
          }
        },
      };
    },
  };
}

/** The secret options and any keys that are plain text, each also as it reads in a raw header. */
function secretsOf(scheme: AnyScheme, settings: SchemeSettings, keys: unknown): string[] {
  const plainKeys = [keys].flat().filter((key) => typeof key === 'string');
  const secrets = [...settings.secrets(['secret', ...(scheme.optionNames ?? [])]), ...plainKeys].filter(Boolean);
  return [...new Set([...secrets, ...secrets.map(headerBytes)])];
}

function verify(
  scheme: AnyScheme,
  request: SchemeRequest,
  material: ParsedKeys,
  clock: VerificationClock,
): VerifiedRequest['read'] {
  const { keys } = material;
  const handshake =
    scheme.unsignedHandshake?.isPossible(request) && synchronous(scheme.unsignedHandshake.answer(request, keys));
  if (handshake) return () => ({ handshake });
  checkHead(scheme, request, clock);
  if (synchronous(scheme.verify(request, keys)) !== true) {
    const hint =
      scheme.mismatchHint?.(request, keys) ?? 'Check the key, and that nothing rewrites the body on its way.';
    throw new WebhookRejection('signature-mismatch', `No secret or key of the source matched the signature. ${hint}`);
  }
  if (scheme.verifiedAt) checkWindow(scheme.verifiedAt(request, keys), clock);
  return () => read(scheme, request, material);
}

function checkHead(scheme: AnyScheme, request: RequestHead, clock: VerificationClock): void {
  synchronous(scheme.checkHeaders?.(request));
  if (scheme.signedAt) checkWindow(scheme.signedAt(request), clock);
}

function checkWindow(signedAtMs: number | null, { nowMs, toleranceMs }: VerificationClock): void {
  if (synchronous(signedAtMs) === null || toleranceMs === false) return;
  const ageMs = nowMs - signedAtMs!;
  if (Math.abs(ageMs) <= toleranceMs) return;
  if (!Number.isFinite(ageMs)) {
    throw new WebhookRejection('malformed-signature', 'The signed time is missing or cannot be read.');
  }
  throw new WebhookRejection(
    'stale-timestamp',
    `The signed time is ${Math.round(Math.abs(ageMs) / 1000)} s in the ${ageMs > 0 ? 'past' : 'future'}, and the ` +
      `tolerance is ${toleranceMs / 1000} s. Either this is a replay or one of the two clocks is wrong.`,
  );
}

function read(scheme: AnyScheme, request: SchemeRequest, { keys, secrets }: ParsedKeys): RequestContent {
  try {
    const found = synchronous(scheme.read ? scheme.read(request, keys) : DEFAULT_EVENT.read(request));
    if ('handshake' in found) return found;
    const events: readonly SchemeEvent[] = 'events' in found ? found.events : isList(found) ? found : [found];
    return {
      events: events.map(({ id, scope, type, payload }) => ({
        id: asText(id),
        scope: asText(scope),
        type: asText(type),
        payload,
        wholeBody: request.isWholeBody(payload),
      })),
      acknowledgement: ('events' in found ? found.acknowledgement : scheme.acknowledgement) ?? OK,
    };
  } catch (thrown) {
    if (thrown instanceof WebhookRejection && thrown.status < 500) throw thrown;
    throw new WebhookRejection('unreadable-body', describeThrow(scheme, thrown, secrets));
  }
}

function isList(found: SchemeEvent | readonly SchemeEvent[]): found is readonly SchemeEvent[] {
  return Array.isArray(found);
}

/** A promise is truthy whatever it later holds, and its rejection would end the process. */
function synchronous<T>(result: T): T {
  if (typeof (result as PromiseLike<unknown> | undefined)?.then !== 'function') return result;
  Promise.resolve(result).catch(() => undefined);
  throw new Error('its methods must be synchronous. Look keys up in `resolve`.');
}

/** Until the signature holds, every failure is a 401: a stranger learns nothing, not even that a body is unreadable. */
function unauthorized(scheme: AnyScheme, thrown: unknown, secrets: readonly string[]): WebhookRejection {
  if (!(thrown instanceof WebhookRejection)) {
    return new WebhookRejection('malformed-signature', describeThrow(scheme, thrown, secrets));
  }
  return thrown.status === 401 ? thrown : new WebhookRejection('malformed-signature', thrown.message);
}

function describeThrow(scheme: AnyScheme, thrown: unknown, secrets: readonly string[]): string {
  const message = secrets.reduce((text, secret) => text.replaceAll(secret, '[secret]'), messageOf(thrown));
  return `The ${scheme.name} scheme failed: ${message.replace(/\s+/g, ' ').slice(0, 300)}`;
}
