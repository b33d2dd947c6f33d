#!/usr/bin/env node
import { run } from './run.js';

// A reader such as `head` may close the pipe early, which is no fault of the command.
process.stdout.on('error', () => process.exit());

void run(process.argv.slice(2), {
  env: process.env,
  stdin: process.stdin,
  stdout: process.stdout,
  stderr: process.stderr,
}).then((code) => {
  process.exitCode = code;
});
