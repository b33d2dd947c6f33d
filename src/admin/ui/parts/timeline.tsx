import type { ComponentChildren, VNode } from 'preact';
import { duration, exact, relative } from '../format.js';
import { Card } from './content.js';

interface Attempt {
  number: number;
  startedAt: string;
  durationMs: number;
  error: string | null;
}

interface TimelineProps<Each> {
  of: { attempts: Each[]; status: string; nextAttemptAt: string | null };
  outcome: (attempt: Each) => string;
  details: (attempt: Each) => ComponentChildren;
  /** How it began: what happened, and when. */
  origin: readonly [string, string];
}

/** Newest first, with what comes next on top. */
export function Timeline<Each extends Attempt>({ of, outcome, details, origin }: TimelineProps<Each>): VNode {
  const { attempts, status, nextAttemptAt: next } = of;
  return (
    <Card title="Attempts">
      <ol class="timeline">
        {status === 'pending' && (
          <li class="next">
            <strong>
              {next && Date.parse(next) > Date.now() + 5_000 ? `Next attempt ${relative(next)}` : 'Queued or running'}
            </strong>
            {next && <small>{exact(next)}</small>}
          </li>
        )}
        {attempts.toReversed().map((attempt) => (
          <li key={attempt.number} class={attempt.error === null ? 'good' : 'bad'}>
            <strong>{outcome(attempt)}</strong>
            <small>
              Attempt {attempt.number} · {exact(attempt.startedAt)} · {duration(attempt.durationMs)}
            </small>
            {details(attempt)}
          </li>
        ))}
        <li>
          <strong>{origin[0]}</strong>
          <small>{exact(origin[1])}</small>
        </li>
      </ol>
    </Card>
  );
}
