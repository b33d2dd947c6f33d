import { hash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { Webhook } from 'standardwebhooks';
import { HOST, now } from './tools.mjs';

export const ENDPOINT_SECRET = `whsec_${Buffer.alloc(24, 3).toString('base64')}`;
const verifier = new Webhook(ENDPOINT_SECRET);
const FILLER = Buffer.alloc(16_384, 'x');

function repeat(response, everyMs, act) {
  const timer = setInterval(act, everyMs);
  response.on('close', () => clearInterval(timer));
}

/** How an endpoint answers. Each says whether it sends a 2xx status line. */
const MANNERS = {
  answer(response) {
    response.writeHead(204).end();
    return true;
  },
  slow(response) {
    setTimeout(() => response.writeHead(204).end(), 300);
    return true;
  },
  hang: () => false,
  reset(response) {
    response.socket?.resetAndDestroy();
    return false;
  },
  'never-final'(response) {
    const { socket } = response;
    repeat(response, 100, () => socket?.write('HTTP/1.1 100 Continue\r\n\r\n'));
    return false;
  },
  'trickle-head'(response) {
    const { socket } = response;
    socket?.write('HTTP/1.1 200 OK\r\nx-slow: ');
    repeat(response, 100, () => socket?.write('z'));
    return true;
  },
  'trickle-body'(response) {
    response.writeHead(200).flushHeaders();
    repeat(response, 100, () => response.write('z'));
    return true;
  },
  endless(response) {
    response.writeHead(200);
    repeat(response, 1, () => response.writableNeedDrain || response.write(FILLER));
    return true;
  },
};

/** The customers' endpoints, one for each event type. They verify with the specification's own library. */
export class Customers {
  /** By event type; the others answer. */
  manners = new Map();
  /** Replies that have not ended. */
  open = new Set();
  #server;

  async listen(onArrival) {
    this.#server = createServer({ keepAliveTimeout: 120_000 }, (request, response) => {
      const chunks = [];
      request.on('data', (chunk) => chunks.push(chunk));
      request.on('end', () => onArrival(this.#answer(request, Buffer.concat(chunks), response)));
    }).listen(0, HOST);
    await once(this.#server, 'listening');
    this.url = `http://${HOST}:${this.#server.address().port}`;
  }

  /** Every endpoint answers again, and the replies that were open are broken off. */
  recover() {
    this.manners.clear();
    for (const response of this.open) response.destroy();
  }

  close() {
    this.#server?.close().closeAllConnections();
  }

  #answer({ headers, url }, body, response) {
    const type = url.slice(1);
    const arrival = { at: now(), type, id: headers['webhook-id'], pid: Number(headers['x-pid']) };
    try {
      arrival.name = verifier.verify(body, headers).data.name;
    } catch (error) {
      arrival.invalid = error.message;
    }
    this.open.add(response.on('close', () => this.open.delete(response)));
    const accepted = MANNERS[this.manners.get(type) ?? 'answer'](response);
    return { ...arrival, accepted, digest: hash('sha1', body) };
  }
}
