import type { Type } from '@nestjs/common';
import { MetadataScanner, type DiscoveryService, type ModuleRef } from '@nestjs/core';
import { WebhookConfigError } from '../common/errors.js';
import { matchesType } from '../common/type-patterns.js';
import type { Settings } from '../options/settings.js';
import { declaredHandler, declaredSource } from './decorators.js';
import { asksForTransaction, handlerParameters } from './handler-parameters.js';
import { invokerFor, type HandlerHost, type InstanceWrapper, type Invoke } from './nest-invoker.js';

export interface Handler {
  /** What its progress is stored under. Unique within its source. */
  readonly name: string;
  readonly patterns: readonly string[];
  readonly inline: boolean;
  readonly transactional: boolean;
  readonly invoke: Invoke;
}

/** Finds the app's handlers, and says which of them take an event. */
export class HandlerRegistry {
  private bySource: Map<string, Handler[]> | undefined;
  private readonly scanner = new MetadataScanner();

  constructor(
    private readonly settings: Settings,
    private readonly discovery: DiscoveryService,
    private readonly moduleRef: ModuleRef,
  ) {}

  /** Call it only once every provider exists. Throws when a handler is declared wrongly. */
  all(): ReadonlyMap<string, readonly Handler[]> {
    if (this.bySource) return this.bySource;
    const bySource = new Map<string, Handler[]>();
    for (const host of this.hosts()) {
      for (const method of this.methodsOf(host.type)) this.add(bySource, host, method);
    }
    return (this.bySource = bySource);
  }

  matching(source: string, type: string): Handler[] {
    return (this.all().get(source) ?? []).filter(({ patterns }) =>
      patterns.some((pattern) => matchesType(pattern, type)),
    );
  }

  methodsOf(type: Type): string[] {
    return this.scanner.getAllMethodNames(type.prototype as object);
  }

  private add(bySource: Map<string, Handler[]>, host: HandlerHost, method: string): void {
    const declaration = declaredHandler(host.type, method);
    if (!declaration) return;
    const label = `${host.type.name}.${method}`;
    const { name: source, scheme } = this.settings.sourceFor(declaredSource(host.type, method), `The handler ${label}`);
    const siblings = bySource.get(source) ?? [];
    const { inline = false } = declaration;
    const patterns = scheme.hasActions ? declaration.patterns.flatMap(withEveryAction) : declaration.patterns;

    const rival = inline && siblings.find((other) => other.inline && overlap(other.patterns, patterns));
    if (rival)
      throw new WebhookConfigError(
        `${label} and ${rival.name} are both inline for one event type, but a request has one reply. Keep one inline.`,
      );

    const taken = (name: string): boolean => siblings.some((other) => other.name === name);
    let name = declaration.name ?? label;
    if (declaration.name !== undefined && taken(name)) {
      throw new WebhookConfigError(
        `Two handlers of the source '${source}' are named '${name}'. Give ${label} another name.`,
      );
    }
    for (let copy = 2; taken(name); copy++) name = `${label}#${copy}`;

    const parameters = handlerParameters(host.type, method);
    const invoke = invokerFor(host, method, parameters, this.moduleRef);
    bySource.set(source, [
      ...siblings,
      { name, patterns, inline, transactional: asksForTransaction(parameters), invoke },
    ]);
  }

  /** Each once, also when it is aliased or listed in several modules. */
  private hosts(): HandlerHost[] {
    const controllers = this.discovery.getControllers();
    const seen = new Set<unknown>();
    const hosts: HandlerHost[] = [];
    // Classes first: a factory that passes one on has less to say about its scope and enhancers.
    const providers = this.discovery
      .getProviders()
      .sort((a, b) => Number(!!a.isNotMetatype) - Number(!!b.isNotMetatype));
    for (const wrapper of [...controllers, ...providers]) {
      const type = classOf(wrapper);
      const byClass = !wrapper.isNotMetatype || wrapper.token === type;
      if (!type || wrapper.isAlias || seen.has(wrapper.instance ?? wrapper) || (byClass && seen.has(type))) continue;
      seen.add(wrapper.instance ?? wrapper);
      if (byClass) seen.add(type);
      hosts.push({ wrapper, type, isController: controllers.includes(wrapper) });
    }
    return hosts;
  }
}

function classOf(wrapper: InstanceWrapper): Type | undefined {
  if (!wrapper.isNotMetatype) return wrapper.metatype as Type;
  const instance: unknown = wrapper.instance;
  const prototype =
    typeof instance === 'object' && instance !== null ? (Object.getPrototypeOf(instance) as object | null) : null;
  return prototype?.constructor?.prototype ? (prototype.constructor as Type) : undefined;
}

/** As in Octokit, `pull_request` also takes `pull_request.opened`. */
function withEveryAction(pattern: string): string[] {
  return /[.*]/.test(pattern) ? [pattern] : [pattern, `${pattern}.*`];
}

function overlap(some: readonly string[], others: readonly string[]): boolean {
  return some.some((one) => others.some((other) => matchesType(one, other) || matchesType(other, one)));
}
