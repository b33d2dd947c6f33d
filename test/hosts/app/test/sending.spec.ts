import { sendingJob } from '../src/sending-job.js';

sendingJob(it);
