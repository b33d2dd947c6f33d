import type { VNode } from 'preact';
import { Icon } from './icon.js';

const KEY = 'hookline-theme';
const { dataset } = document.documentElement;

function withStorage(use: (storage: Storage) => void): void {
  try {
    use(localStorage);
  } catch {
    // A frame may be denied storage. The choice then lasts as long as the page.
  }
}

withStorage((storage) => (dataset.theme = storage.getItem(KEY) ?? ''));

function toggle(): void {
  const system = matchMedia('(prefers-color-scheme: dark)').matches ? 'dark' : 'light';
  const next = (dataset.theme || system) === 'dark' ? 'light' : 'dark';
  // Choosing what the system has goes back to following it.
  dataset.theme = next === system ? '' : next;
  withStorage((storage) => storage.setItem(KEY, dataset.theme!));
}

export function ThemeButton(): VNode {
  return (
    <button class="quiet" aria-label="Switch between light and dark" onClick={toggle}>
      <Icon name="theme" />
    </button>
  );
}
