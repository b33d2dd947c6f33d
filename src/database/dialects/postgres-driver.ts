import type { DataSource } from 'typeorm';
import { WebhookConfigError } from '../../common/errors.js';

/** pg-native sends bytes as text, which damages them. The app's own connections carry bodies too, so they must not use it. */
export function refuseNativeDriver({ driver }: DataSource): void {
  const Client = (driver as { postgres?: { Client?: new () => object } }).postgres?.Client;
  if (!Client || !('native' in new Client())) return;
  const fix = process.env.NODE_PG_FORCE_NATIVE
    ? 'Unset NODE_PG_FORCE_NATIVE, and give the data source `nativeDriver: false`.'
    : 'TypeORM picks it whenever it is installed: give the data source `nativeDriver: false`, or uninstall it.';
  throw new WebhookConfigError(`The data source uses pg-native, which cannot store webhook bodies. ${fix}`);
}
