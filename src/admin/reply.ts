import { StreamableFile } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { STATUS_CODES } from 'node:http';
import { PassThrough } from 'node:stream';
import type { Refusal } from './refusal.js';

export const JSON_LINES = 'application/x-ndjson';

const HEADERS = {
  // `no-transform` also keeps compression from holding back lines of progress.
  'cache-control': 'no-store, no-transform',
  'content-security-policy': "default-src 'none'; frame-ancestors 'none'",
  'referrer-policy': 'same-origin',
  'x-content-type-options': 'nosniff',
};

/** Writes one answer directly, where no interceptor or filter can alter it. */
export class Reply {
  private lines: PassThrough | undefined;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    private readonly response: unknown,
  ) {
    this.set(HEADERS);
  }

  set(headers: Record<string, string>): void {
    for (const [name, value] of Object.entries(headers)) this.adapter.setHeader(this.response, name, value);
  }

  /** Whether the status has gone out, with a first line of progress. */
  get begun(): boolean {
    return this.lines !== undefined;
  }

  html(status: number, page: string): void {
    this.send(status, 'text/html', page);
  }

  json(status: number, body: object | void): void {
    if (this.lines) this.lines.end(`${JSON.stringify(body)}\n`);
    else if (body) this.send(status, 'application/json', JSON.stringify(body));
    else this.adapter.reply(this.response, undefined, status);
  }

  refuse({ status, message }: Refusal): void {
    this.json(status, { statusCode: status, error: STATUS_CODES[status], message });
  }

  /** Sends a line of JSON now. What `json` is then given becomes the last line. */
  line(value: object): void {
    if (!this.lines) {
      this.lines = new PassThrough();
      this.set({ 'x-accel-buffering': 'no' });
      this.adapter.reply(this.response, new StreamableFile(this.lines, { type: JSON_LINES }), 200);
    }
    this.lines.write(`${JSON.stringify(value)}\n`);
  }

  private send(status: number, type: string, body: string): void {
    this.set({ 'content-type': `${type}; charset=utf-8` });
    this.adapter.reply(this.response, body, status);
  }
}
