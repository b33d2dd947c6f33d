import { after, describe, it } from 'node:test';
import { failUnlessProcessExits } from './host.js';
import { sendingJob } from './sending-job.js';

describe('sending', () => {
  sendingJob(it);
  after(failUnlessProcessExits);
});
