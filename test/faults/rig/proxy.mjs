import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { isPostgres } from './databases.mjs';
import { HOST } from './tools.mjs';
import { MYSQL, POSTGRES } from './wire.mjs';

/** Stands between the apps and the database, to cut or redirect connections and to lose the replies to commits. */
export class DatabaseProxy {
  #links = new Set();
  #traps = new Set();
  #server;
  /** This many new connections get PostgreSQL's shutdown error in the same packet as its welcome. */
  farewells = 0;
  /** The server that new connections go to. Those that are open stay where they are. */
  target;
  /** How many connections it has passed on. */
  opened = 0;

  async listen(database) {
    this.target = database;
    this.#server = createServer({ noDelay: true }, (client) => this.#link(client, this.target)).listen(0, HOST);
    await once(this.#server, 'listening');
    this.url = Object.assign(new URL(database.url), { port: this.#server.address().port }).href;
  }

  /** Gives the number of connections that it cut. */
  cut() {
    const links = [...this.#links];
    for (const link of links) link.cut();
    return links.length;
  }

  /**
   * Lets the next statement that matches commit, and then cuts its connection in place of the reply, or with `silently`
   * leaves it open for ever. The result's `sprung` turns true when that has happened.
   */
  loseCommitReply(pattern, { silently = false } = {}) {
    const trap = { pattern, silently, sprung: false };
    this.#traps.add(trap);
    return trap;
  }

  close() {
    this.#server?.close();
    this.cut();
  }

  #link(client, database) {
    const wire = isPostgres(database) ? POSTGRES : MYSQL;
    const server = connect({ host: HOST, port: database.port, noDelay: true });
    this.opened++;
    let trap;
    let isNew = true;
    let reply = Buffer.alloc(0);
    const link = {
      cut: () => {
        this.#links.delete(link);
        // Another fault came before the commit, so the trap waits for the next statement.
        if (trap && !trap.sprung) this.#traps.add(trap);
        trap = undefined;
        client.destroy();
        server.destroy();
      },
    };
    this.#links.add(link);
    client.on('error', link.cut).on('close', link.cut);
    // Ending, not destroying, passes the server's last words on.
    server.on('error', link.cut).on('end', () => client.end());

    client.on('data', (chunk) => {
      if (trap?.sprung) return;
      if (!trap && this.#traps.size > 0) {
        const text = chunk.toString('latin1');
        trap = [...this.#traps].find(({ pattern }) => pattern.test(text));
        this.#traps.delete(trap);
      }
      server.write(chunk);
    });
    server.on('data', (chunk) => {
      if (isNew && wire.isWhole(chunk)) {
        isNew = false;
        if (this.farewells > 0) {
          this.farewells--;
          return void client.end(Buffer.concat([chunk, wire.farewell]));
        }
      }
      if (!trap) return void client.write(chunk);
      reply = Buffer.concat([reply, chunk]);
      if (!wire.isWhole(reply)) return;
      if (wire.endsTransaction(reply)) {
        trap.sprung = true;
        if (!trap.silently) link.cut();
      } else client.write(reply);
      reply = Buffer.alloc(0);
    });
  }
}
