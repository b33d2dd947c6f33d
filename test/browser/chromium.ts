import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const NAMES = ['chromium', 'chromium-browser', 'google-chrome'];

export function launchChromium() {
  const onPath = process.env.PATH!.split(delimiter).flatMap((folder) => NAMES.map((name) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error('Chromium is not on PATH. Install it, or set CHROMIUM to its executable.');
  return chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
}
