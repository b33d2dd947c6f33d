import { once } from 'node:events';
import { createServer } from 'node:net';
import { openEmptyDatabase } from './database.mjs';
import * as protocol from './protocol.mjs';

/**
 * An in-memory PostgreSQL (PGlite) on a loopback port, for the example and the tests. It opens on first use.
 *
 * PGlite has one session, so connections take turns: each keeps it until it is outside a transaction.
 * Code that waits for a second connection while its transaction is open therefore needs a real server.
 */
export class EmbeddedPostgres {
  #listener = createServer({ noDelay: true }, (socket) => void this.#serve(socket));
  #sockets = new Set();
  #database;
  #lastTurn = Promise.resolve();
  #searchPath = 'DEFAULT';
  #connectionCount = 0;

  static async start() {
    const server = new EmbeddedPostgres();
    await once(server.#listener.listen(0, '127.0.0.1'), 'listening');
    return server;
  }

  get url() {
    return `postgres://postgres@127.0.0.1:${this.#listener.address().port}/postgres`;
  }

  /** Drops every connection and schema, which is far quicker than starting another server. */
  async reset() {
    await this.#alone(async (database) => {
      const { rows } = await database.query(
        `SELECT quote_ident(nspname) AS name FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'`,
      );
      await database.exec(`${rows.map(({ name }) => `DROP SCHEMA ${name} CASCADE;`).join('')} CREATE SCHEMA public`);
      await database.exec('DISCARD ALL');
      this.#searchPath = 'DEFAULT';
    });
  }

  async stop() {
    this.#listener.close();
    await this.#alone((database) => database.close());
  }

  async #alone(work) {
    for (const socket of this.#sockets) socket.destroy();
    const endTurn = await this.#takeTurn();
    try {
      if (this.#database) await work(await this.#database);
    } finally {
      endTurn();
    }
  }

  async #takeTurn() {
    const previous = this.#lastTurn;
    let endTurn;
    this.#lastTurn = new Promise((resolve) => (endTurn = resolve));
    await previous;
    return endTurn;
  }

  async #serve(socket) {
    const prefix = `${++this.#connectionCount}:`;
    let endTurn;
    try {
      for await (const { searchPath, messages } of this.#requestsOf(socket)) {
        endTurn ??= await this.#takeTurn();
        if (socket.destroyed) break;
        await this.#useSearchPath(searchPath);
        const answer = await this.#execute(messages.map((message) => protocol.prefixStatementName(message, prefix)));
        this.#deliver(answer, socket);
        if (answer.some(protocol.isIdle)) {
          endTurn();
          endTurn = undefined;
        }
      }
    } catch (error) {
      if (!['ECONNRESET', 'EPIPE', 'ERR_STREAM_PREMATURE_CLOSE'].includes(error.code)) console.error(error);
    } finally {
      this.#sockets.delete(socket);
      socket.destroy();
      if (endTurn) await this.#execute([protocol.encode('S'), protocol.encode('Q', 'ROLLBACK\0')]).finally(endTurn);
    }
  }

  /** Answers the handshake, then yields each run of messages that the client wants an answer to. */
  async *#requestsOf(socket) {
    let unread = Buffer.alloc(0);
    let searchPath;
    const pending = [];
    for await (const chunk of socket) {
      const { messages, rest } = protocol.splitMessages(Buffer.concat([unread, chunk]), { typed: !!searchPath });
      unread = rest;
      for (const message of messages) {
        if (searchPath) {
          if (protocol.isTerminate(message)) return;
          pending.push(message);
          if (protocol.awaitsAnswer(message)) yield { searchPath, messages: pending.splice(0) };
        } else if (protocol.isSslRequest(message)) {
          socket.write('N');
        } else {
          searchPath = protocol.searchPathOf(message);
          this.#sockets.add(socket);
          socket.write(protocol.WELCOME);
        }
      }
    }
  }

  async #useSearchPath(searchPath) {
    if (searchPath === this.#searchPath) return;
    await this.#execute([protocol.encode('Q', `SET search_path TO ${searchPath}\0`)]);
    this.#searchPath = searchPath;
  }

  async #execute(messages) {
    const database = await (this.#database ??= openEmptyDatabase());
    const chunks = [];
    await database.execProtocolRawStream(Buffer.concat(messages), {
      onRawData: (chunk) => chunks.push(Buffer.from(chunk)),
    });
    return protocol.splitMessages(Buffer.concat(chunks)).messages;
  }

  // The session cannot tell which connection said LISTEN, so all of them hear each notification.
  #deliver(answer, asker) {
    asker.write(Buffer.concat(answer));
    for (const notification of answer.filter(protocol.isNotification)) {
      for (const socket of this.#sockets) if (socket !== asker && socket.writable) socket.write(notification);
    }
  }
}
