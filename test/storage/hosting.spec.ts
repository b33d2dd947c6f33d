// One spec file, because each takes seconds to load.
import './cancel.js';
import './failover.js';
import './postgres-hosts.js';
import './rights.js';
import './upgrade.js';
