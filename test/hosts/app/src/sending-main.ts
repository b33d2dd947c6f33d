// Nothing here calls process.exit: the process ends only if app.close() left nothing running.
import { it } from 'node:test';
import { sendingJob } from './sending-job.js';

sendingJob(it);
