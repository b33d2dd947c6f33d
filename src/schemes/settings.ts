import { WebhookConfigError, messageOf } from '../common/errors.js';

const UNSET_HINT = 'if it comes from an environment variable, check that the variable is set';
const SECRET_OPTION = /secret|token|pass(?:w|phrase|code)|credential|salt|(?<!public_?)key/i;
/** `keyId` and `tokenHeader` describe a secret and are none, unlike `keysById`. */
const ABOUT_A_SECRET = /(?<!By)(?:Ids?|Header|Name|Param|Field|Prefix|Type|Url|Version|Encoding|Algorithm)$/;

/** Reads a source's options. Its errors name the option and never show the value. */
export class SchemeSettings {
  constructor(
    private readonly options: Readonly<Record<string, unknown>>,
    private readonly label: string,
  ) {}

  has(name: string): boolean {
    return this.options[name] !== undefined && this.options[name] !== null;
  }

  /** A required option that is a string or a list of strings, each without its trailing line break. */
  list(name: string): string[];
  list<T>(name: string, parse: (text: string) => T): T[];
  list(name: string, parse?: (text: string) => unknown): unknown[] {
    const value = this.options[name];
    if (!Array.isArray(value)) return [this.parsed(name, value, parse)];
    if (value.length === 0) this.fail(name, 'is an empty list: give at least one value');
    return Array.from(value, (item, index) => this.parsed(`${name}[${index}]`, item, parse));
  }

  /** The first value of a required option. */
  first(name: string): string;
  first<T>(name: string, parse: (text: string) => T): T;
  first(name: string, parse: (text: string) => unknown = String): unknown {
    return this.list(name, parse)[0];
  }

  /** A setting that may be left out or empty. Not for keys, where an empty value is a mistake. */
  optional(name: string): string | undefined {
    return this.has(name) && this.options[name] !== '' ? this.first(name) : undefined;
  }

  /** A required option that maps names to strings. */
  entries<T>(name: string, parse: (text: string) => T): [string, T][] {
    const value = this.options[name];
    const entries = typeof value === 'object' && value && !Array.isArray(value) ? Object.entries(value) : [];
    if (entries.length === 0) this.fail(name, 'must be an object with at least one entry');
    return entries.map(([key, item]) => [key, this.parsed(`${name}.${key}`, item, parse) as T]);
  }

  /** One of `choices`, in any letter case. The first is the default. */
  choice<T extends string>(name: string, choices: readonly [T, ...T[]]): T {
    if (!this.has(name)) return choices[0];
    const given = this.first(name).toLowerCase();
    return choices.find((choice) => choice === given) ?? this.fail(name, `must be one of ${choices.join(', ')}`);
  }

  /**
   * The values of those options whose names say that they are secret.
   * @internal
   */
  secrets(names: readonly string[]): string[] {
    return names
      .filter((name) => SECRET_OPTION.test(name) && !ABOUT_A_SECRET.test(name))
      .flatMap((name) => stringsIn(this.options[name]))
      .map(withoutLineBreak);
  }

  fail(name: string, problem: string): never {
    throw new WebhookConfigError(`${this.label}.${name} ${problem}.`);
  }

  private parsed(name: string, value: unknown, parse?: (text: string) => unknown): unknown {
    if (value === undefined || value === null) this.fail(name, `is missing: ${UNSET_HINT}`);
    if (typeof value !== 'string') this.fail(name, `must be a string, not of type ${typeof value}`);
    if (value.trim() === '') this.fail(name, `is empty: ${UNSET_HINT}`);
    const text = withoutLineBreak(value);
    try {
      return parse ? parse(text) : text;
    } catch (error) {
      return this.fail(name, `cannot be used: ${messageOf(error).replace(/\.$/, '')}`);
    }
  }
}

/** An option's value, or those of its list or its entries. */
function stringsIn(option: unknown): string[] {
  const values: unknown[] = typeof option === 'object' && option !== null ? Object.values(option) : [option];
  return values.filter((value) => typeof value === 'string');
}

/** Secrets read from files and secret stores often end in a line break that is no part of them. */
export function withoutLineBreak(text: string): string {
  return text.replace(/[\r\n]+$/, '');
}
