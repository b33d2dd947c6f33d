import { render, type VNode } from 'preact';
import type { AdminSession } from './api.js';
import { Session, useData } from './data.js';
import { Loading } from './parts/states.js';
import { Shell } from './shell.js';

function App(): VNode {
  const session = useData<AdminSession>('/session');
  return (
    <Loading of={session} quiet>
      {(data) => (
        <Session.Provider value={data}>
          <Shell />
        </Session.Provider>
      )}
    </Loading>
  );
}

render(<App />, document.getElementById('app')!);
