import { useEffect, useState } from 'preact/hooks';
import { withQuery, type Query } from './api.js';

export interface Place {
  section: string;
  /** Safe to put in a path: anything that could not be an id becomes one that finds nothing. */
  id: string | undefined;
  query: Query;
}

function currentPlace(): Place {
  const [, path = '', search] = /^#?\/?([^?]*)(.*)/.exec(location.hash)!;
  const [section = '', id] = path.split('/');
  return {
    section,
    id: id ? id.replace(/\W/g, '_') : undefined,
    query: Object.fromEntries(new URLSearchParams(search)),
  };
}

/** The place is kept in the fragment, so every view has a link and the server has one page. */
export function usePlace(): Place {
  const [place, setPlace] = useState(currentPlace);
  useEffect(() => {
    const update = (): void => setPlace(currentPlace());
    addEventListener('hashchange', update);
    update();
    return () => removeEventListener('hashchange', update);
  }, []);
  return place;
}

export const linkTo = (path: string, query: Query = {}): string => `#${withQuery(path, query)}`;

export function go(path: string, query?: Query): void {
  location.hash = linkTo(path, query);
}
