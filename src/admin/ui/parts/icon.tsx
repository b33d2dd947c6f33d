import type { VNode } from 'preact';

const PATHS = {
  hook: 'M15 5v9a4 4 0 0 1-8 0v-2l2 2',
  overview: 'M5 20v-8M12 20V4M19 20V9',
  events: 'M12 3v11m-4-4 4 4 4-4M4 15v5h16v-5',
  deliveries: 'M21 3 3 10l7 4 4 7zM10 14l5-5',
  endpoints: 'M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01',
  search: 'M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5',
  theme: 'M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z',
  copy: 'M9 9h11v11H9zM5 15H4V4h11v1',
  replay: 'M4 4v5h5M4.5 9A8 8 0 1 1 4 13',
  done: 'M5 13l5 5 9-11',
  add: 'M12 5v14M5 12h14',
  alert: 'M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 8v5M12 16h.01',
  empty: 'M3 13l3-8h12l3 8v6H3zM3 13h5l1 3h6l1-3h5',
};

export type IconName = keyof typeof PATHS;

export function Icon({ name }: { name: IconName }): VNode {
  return (
    <svg class="icon" viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[name]} />
    </svg>
  );
}
