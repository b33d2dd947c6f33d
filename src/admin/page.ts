import { hash } from 'node:crypto';
import { SCRIPT, STYLE } from './assets.generated.js';

const ICON =
  "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 24 24'%3E%3Crect width='24' height='24' rx='6' fill='%234f46e5'/%3E%3Cpath d='M15 5v9a4 4 0 0 1-8 0v-2l2 2' fill='none' stroke='white' stroke-width='2' stroke-linecap='round' stroke-linejoin='round'/%3E%3C/svg%3E";

function documentWith(body: string): string {
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="robots" content="noindex">
<title>Webhooks</title>
<link rel="icon" href="${ICON}">
<style>${STYLE}</style>
<body>${body}</body>
</html>`;
}

/** One document with nothing to fetch but the API, so it works under any prefix and behind any proxy. */
export const DASHBOARD_PAGE = documentWith(
  `<noscript>The webhooks dashboard needs JavaScript.</noscript><div id="app"></div><script>${SCRIPT}</script>`,
);

export const REFUSAL_PAGE = documentWith(
  '<main class="notice whole"><h1>You do not have access</h1><p>Sign in with an account that may see webhooks, then reload this page.</p></main>',
);

/** Only this one script and this one style sheet may run, and no text can be turned into markup. */
export function pagePolicy(trustedOrigins: readonly string[]): string {
  const only = (source: string): string => `'sha256-${hash('sha256', source, 'base64')}'`;
  return [
    "default-src 'none'",
    `script-src ${only(SCRIPT)}`,
    `style-src ${only(STYLE)}`,
    "connect-src 'self'",
    'img-src data:',
    "base-uri 'none'",
    "form-action 'none'",
    `frame-ancestors ${trustedOrigins.join(' ') || "'none'"}`,
    "require-trusted-types-for 'script'",
  ].join('; ');
}
