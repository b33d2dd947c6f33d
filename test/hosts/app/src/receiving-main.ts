import { after, describe, it } from 'node:test';
import { failUnlessProcessExits } from './host.js';
import { receivingJob } from './receiving-job.js';

describe('receiving', () => {
  receivingJob(it);
  after(failUnlessProcessExits);
});
