import { WebhookConfigError } from '../common/errors.js';
import type { Sender } from './sender.js';

export function required(sender: Sender | undefined): Sender {
  if (sender) return sender;
  throw new WebhookConfigError(
    'Sending is not set up. Add outbound: { encryptionKey } to the options of WebhooksModule.',
  );
}
