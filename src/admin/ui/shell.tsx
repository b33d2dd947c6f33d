import type { VNode } from 'preact';
import { useEffect, useRef } from 'preact/hooks';
import { API, type AdminSession } from './api.js';
import { useSession } from './data.js';
import { go, linkTo, usePlace, type Place } from './location.js';
import { DeliveriesPage } from './pages/deliveries.js';
import { DeliveryPage } from './pages/delivery.js';
import { EndpointPage } from './pages/endpoint.js';
import { EndpointsPage } from './pages/endpoints.js';
import { EventPage } from './pages/event.js';
import { EventsPage } from './pages/events.js';
import { OverviewPage } from './pages/overview.js';
import { SearchPage } from './pages/search.js';
import { Toasts } from './parts/actions.js';
import { Icon, type IconName } from './parts/icon.js';
import { Notice } from './parts/states.js';
import { ThemeButton } from './parts/theme.js';

interface Section {
  name: IconName;
  label: string;
  List: (props: Place) => VNode;
  Detail?: (props: { id: string }) => VNode;
}

const OVERVIEW: Section = { name: 'overview', label: 'Overview', List: OverviewPage };
const EVENTS: Section = { name: 'events', label: 'Received', List: EventsPage, Detail: EventPage };
const DELIVERIES: Section = { name: 'deliveries', label: 'Deliveries', List: DeliveriesPage, Detail: DeliveryPage };
const ENDPOINTS: Section = { name: 'endpoints', label: 'Endpoints', List: EndpointsPage, Detail: EndpointPage };
const SEARCH: Section = { name: 'search', label: 'Search', List: SearchPage };

function sectionsFor({ tenant, receiving, sending }: AdminSession): Section[] {
  if (tenant !== null) return sending ? [ENDPOINTS, DELIVERIES] : [];
  return [OVERVIEW, ...(receiving ? [EVENTS] : []), ...(sending ? [DELIVERIES, ENDPOINTS] : [])];
}

export function Shell(): VNode {
  const session = useSession();
  const place = usePlace();
  const sections = sectionsFor(session);
  const section = place.section ? [...sections, SEARCH].find(({ name }) => name === place.section) : sections[0];
  const main = useRef<HTMLElement>(null);
  const page = `${section?.name}/${place.id}`;

  // As on a page load: the keyboard and a screen reader start at the new content.
  useEffect(() => {
    document.title = section ? `${section.label} · Webhooks` : 'Webhooks';
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [page]);

  return (
    <div class="shell">
      <header class="side">
        <a class="brand" href="#/">
          <Icon name="hook" />
          Webhooks
        </a>
        <SearchBox />
        <nav aria-label="Sections">
          {sections.map((each) => (
            <a key={each.name} href={linkTo(`/${each.name}`)} aria-current={each === section ? 'page' : undefined}>
              <Icon name={each.name} />
              {each.label}
            </a>
          ))}
        </nav>
        <div class="who">
          <div>
            <strong>{session.actor}</strong>
            <span>
              {session.tenant ?? 'Operator'}
              {session.readOnly && ' · read-only'} · <a href={`${API}/openapi.json`}>API</a>
            </span>
          </div>
          <ThemeButton />
        </div>
      </header>
      <main ref={main} tabIndex={-1}>
        {!section ? (
          <Notice title="There is nothing here">This page does not exist, or this app does not offer it.</Notice>
        ) : place.id && section.Detail ? (
          <section.Detail key={page} id={place.id} />
        ) : (
          <section.List {...place} />
        )}
      </main>
      <Toasts />
    </div>
  );
}

function SearchBox(): VNode {
  const input = useRef<HTMLInputElement>(null);
  useEffect(() => {
    const focusOnSlash = (event: KeyboardEvent): void => {
      if (event.key !== '/' || (event.target as Element).closest('input, textarea, select, dialog')) return;
      event.preventDefault();
      input.current?.focus();
    };
    addEventListener('keydown', focusOnSlash);
    return () => removeEventListener('keydown', focusOnSlash);
  }, []);

  function submit(event: Event): void {
    event.preventDefault();
    const id = input.current!.value.trim();
    if (id) go('/search', { id });
  }

  return (
    <form class="search" role="search" onSubmit={submit}>
      <Icon name="search" />
      <input ref={input} type="search" aria-label="Find by id" placeholder="Find by id" spellcheck={false} />
      <kbd aria-hidden="true">/</kbd>
    </form>
  );
}
