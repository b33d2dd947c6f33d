// One spec file, because each takes seconds to load.
import './failover.js';
