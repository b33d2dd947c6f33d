import { createContext } from 'preact';
import { useContext, useEffect, useState } from 'preact/hooks';
import { call, type AdminSession, type ApiError } from './api.js';

const REFRESH_MS = 10_000;
const changes = new EventTarget();

export const Session = createContext<AdminSession>(undefined as never);
export const useSession = (): AdminSession => useContext(Session);

/** Makes everything on the page load again. */
export function refresh(): void {
  changes.dispatchEvent(new Event('change'));
}

export interface Loaded<Data> {
  data?: Data;
  /** Beside `data`, it means that the data is stale. */
  error?: ApiError;
}

/** Loads a path and keeps it fresh while the tab is visible; every second while `isBusy` says a change is near. */
export function useData<Data>(path: string | undefined, isBusy?: (data: Data) => boolean): Loaded<Data> {
  const [state, setState] = useState<Loaded<Data> & { path?: string }>({});
  useEffect(() => {
    if (path === undefined) return;
    let timer: number | undefined;
    let latest = 0;
    let data: Data | undefined;

    function load(): void {
      clearTimeout(timer);
      if (document.hidden && latest > 0) return;
      const turn = ++latest;
      const show = (loaded: Loaded<Data>): void => {
        if (turn !== latest) return;
        ({ data } = loaded);
        setState({ ...loaded, path });
        timer = window.setTimeout(load, data && !loaded.error && isBusy?.(data) ? 1_000 : REFRESH_MS);
      };
      call<Data>('GET', path!).then(
        (fresh) => show({ data: fresh }),
        // What is gone or no longer allowed leaves the screen; what is only unreachable stays.
        (error: ApiError) => show({ error, data: error.status >= 400 && error.status < 429 ? undefined : data }),
      );
    }

    const mounted = new AbortController();
    changes.addEventListener('change', load, { signal: mounted.signal });
    document.addEventListener('visibilitychange', load, { signal: mounted.signal });
    load();
    return () => {
      latest++;
      clearTimeout(timer);
      mounted.abort();
    };
  }, [path]);
  return state.path === path ? state : {};
}

/** Whether an attempt is running or about to. */
export function isUnderWay({ status, nextAttemptAt }: { status: string; nextAttemptAt: string | null }): boolean {
  return status === 'pending' && (nextAttemptAt === null || Math.abs(Date.parse(nextAttemptAt) - Date.now()) < 30_000);
}
