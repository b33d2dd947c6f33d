// Nothing here calls process.exit: the process ends only if app.close() left nothing running.
import { it } from 'node:test';
import { receivingJob } from './receiving-job.js';

receivingJob(it);
