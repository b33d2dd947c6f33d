import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { compact, count, duration } from '../format.js';
import { Card } from './content.js';

const HEIGHT = 100;
const DAY_MS = 86_400_000;

export interface Series {
  label: string;
  tone: 'accent' | 'good' | 'warn' | 'bad' | 'muted';
  values: number[];
}

interface ChartProps {
  title: string;
  times: string[];
  /** Stacked, the first at the bottom. */
  series: Series[];
  /** Values are milliseconds, and are summed up by their peak. */
  ages?: boolean;
  empty: string;
}

/** A round number at or above `peak` whose half is round too. */
function ceilingFor(peak: number, ages: boolean): number {
  const unit = ages ? ([DAY_MS, 3_600_000, 60_000].find((size) => peak > size) ?? 1_000) : 1;
  const power = 10 ** Math.floor(Math.log10(Math.max(1, peak / unit))) * unit;
  return [2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= peak)!;
}

export function Chart({ title, times, series, ages = false, empty }: ChartProps): VNode {
  const [active, setActive] = useState<number>();
  const stackAt = (index: number, layers = series): number =>
    layers.reduce((sum, { values }) => sum + values[index]!, 0);
  const peak = Math.max(...times.map((_, index) => stackAt(index)));
  const top = ceilingFor(peak, ages);
  const last = times.length - 1;
  const spansDays = Date.parse(times[last]!) - Date.parse(times[0]!) > DAY_MS;
  const timeAt = (index: number, withClock = !spansDays): string =>
    new Date(times[index]!).toLocaleString(undefined, {
      ...(spansDays && { month: 'short', day: 'numeric' }),
      ...(withClock && { hour: 'numeric', minute: '2-digit' }),
    });
  const figureOf = ({ values }: Series): string =>
    ages ? duration(values[active!] ?? Math.max(...values)) : count(values[active!] ?? values.reduce((a, b) => a + b));

  const moveTo = (index: number): void => setActive(Math.min(last, Math.max(0, index)));
  function point({ clientX, currentTarget }: PointerEvent): void {
    const { left, width } = (currentTarget as Element).getBoundingClientRect();
    moveTo(Math.floor(((clientX - left) / width) * times.length));
  }
  function step({ key }: KeyboardEvent): void {
    if (key === 'ArrowLeft' || key === 'ArrowRight') moveTo((active ?? times.length) + (key === 'ArrowLeft' ? -1 : 1));
  }

  return (
    <Card title={title} aside={active !== undefined && <small>{timeAt(active, true)}</small>}>
      <ul class="legend" aria-live={active === undefined ? 'off' : 'polite'}>
        {series.map((each) => (
          <li key={each.label} class={each.tone}>
            {each.label} <strong>{figureOf(each)}</strong>
          </li>
        ))}
      </ul>
      <div class="chart">
        <div class="scale" aria-hidden="true">
          {[top, top / 2, 0].map((value) => (
            <span key={value}>{peak === 0 ? '' : ages && value > 0 ? duration(value) : compact(value)}</span>
          ))}
        </div>
        <div
          class="plot"
          role="img"
          aria-label={`${title} over time. The arrow keys step through it.`}
          tabIndex={0}
          onPointerMove={point}
          onKeyDown={step}
          onPointerLeave={() => setActive(undefined)}
          onBlur={() => setActive(undefined)}
        >
          <svg viewBox={`0 0 ${times.length} ${HEIGHT}`} preserveAspectRatio="none">
            {active !== undefined && <rect class="cursor" x={active} width={1} height={HEIGHT} />}
            {series.map(({ label, tone, values }, layer) => (
              <g key={label} class={tone}>
                {values.map((value, index) => {
                  // One failure beside thousands must still be seen.
                  const height = Math.max(1.5, (value / top) * HEIGHT);
                  const y = HEIGHT - (stackAt(index, series.slice(0, layer)) / top) * HEIGHT - height;
                  return value > 0 && <rect x={index + 0.12} y={y} width={0.76} height={height} />;
                })}
              </g>
            ))}
          </svg>
          {peak === 0 && <p>{empty}</p>}
        </div>
        <div class="times" aria-hidden="true">
          <span>{timeAt(0)}</span>
          <span>{timeAt(times.length >> 1)}</span>
          <span>Now</span>
        </div>
      </div>
    </Card>
  );
}
