/** People choose such secrets, as `whatsapp` for a verify token, and ordinary data holds them too. */
const ORDINARY_WORD = /^(?:[a-z]{1,10}|\d{1,6})$/i;
const CREDENTIAL_NAME = /secret|token|pass|key|credential|auth(?!or(?!i[sz]))/i;

const REDACTED = '[redacted]';
/** A secret this long is recognised anywhere within other text. A shorter one might be there by chance. */
const UNMISTAKABLE_LENGTH = { inRequest: 8, inPayload: 16 };
/** What stands around a whole value of XML or JSON that is held as text. */
const VALUE_BORDERS = ['><', '""', "''"];

/** Recognises secrets in the parts of a request. */
export class Secrets {
  private constructor(
    private readonly all: readonly string[],
    /** These count under any name. The others count only under a name that suggests a credential. */
    private readonly distinctive: readonly string[],
  ) {}

  /** `evenWords` is for a sender that may put its secret under any name. */
  static of(secrets: readonly string[], evenWords: boolean): Secrets {
    return new Secrets(secrets, evenWords ? secrets : secrets.filter(isDistinctive));
  }

  with(more: readonly string[]): Secrets {
    if (more.length === 0) return this;
    return new Secrets([...this.all, ...more], [...this.distinctive, ...more.filter(isDistinctive)]);
  }

  mayAppearIn(text: string | Buffer): boolean {
    return this.all.some((secret) => mayHold(text, secret));
  }

  areIn(bytes: Buffer): boolean {
    return this.all.some((secret) => bytes.includes(secret));
  }

  areInHeader(value: string): boolean {
    return this.all.includes(value) || this.areWithin(value);
  }

  areInParameter(name: string, value: string): boolean {
    return this.equal(name, value) || this.areWithin(value);
  }

  /** JSON without the fields that are a secret, and with a mark in place of a secret within text. */
  jsonWithout(value: unknown): string {
    const json = JSON.stringify(value ?? null);
    if (!this.mayAppearIn(json)) return json;
    const replace = (name: string, member: unknown): unknown => {
      if (typeof member !== 'string' && typeof member !== 'number') return member;
      if (this.equal(name, String(member))) return undefined;
      return typeof member === 'string' ? this.distinctive.reduce(redact, member) : member;
    };
    return (JSON.stringify(value, replace) as string | undefined) ?? 'null';
  }

  private equal(name: string, text: string): boolean {
    return this.distinctive.includes(text) || (this.all.includes(text) && CREDENTIAL_NAME.test(name));
  }

  private areWithin(text: string): boolean {
    return this.distinctive.some((secret) => secret.length >= UNMISTAKABLE_LENGTH.inRequest && text.includes(secret));
  }
}

/** A quick test. Encoders differ in what they escape, but all leave a secret's letters and digits as they are. */
export function mayHold(text: string | Buffer, secret: string): boolean {
  const runs = secret.split(/[^a-z\d]/i);
  return text.includes(runs.reduce((longest, run) => (run.length > longest.length ? run : longest)));
}

function isDistinctive(secret: string): boolean {
  return !ORDINARY_WORD.test(secret);
}

function redact(text: string, secret: string): string {
  if (!text.includes(secret)) return text;
  if (secret.length >= UNMISTAKABLE_LENGTH.inPayload) return text.replaceAll(secret, REDACTED);
  return VALUE_BORDERS.reduce(
    (rest, [open, close]) => rest.replaceAll(`${open}${secret}${close}`, `${open}${REDACTED}${close}`),
    text,
  );
}
