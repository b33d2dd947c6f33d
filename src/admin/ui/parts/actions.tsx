import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useId, useLayoutEffect, useRef, useState } from 'preact/hooks';
import { refresh, useSession } from '../data.js';
import { Icon, type IconName } from './icon.js';

interface Toast {
  text: string;
  failed: boolean;
}

let showToast: (toast: Toast) => void;

export function toast(text: string, failed = false): void {
  showToast({ text, failed });
}

export function Toasts(): VNode {
  const [current, setCurrent] = useState<Toast>();
  showToast = setCurrent;
  useEffect(() => {
    const timer = setTimeout(() => setCurrent(undefined), current?.failed ? 10_000 : 4_000);
    return () => clearTimeout(timer);
  }, [current]);
  return (
    <div class="toasts" aria-live="polite">
      {current && <p class={current.failed ? 'failed' : undefined}>{current.text}</p>}
    </div>
  );
}

/** What it gives, if that is text, is shown as the outcome. */
type Work = () => Promise<unknown>;

/** Runs one change at a time, and then reloads the page's data. */
function useWork(onFailure: (message: string) => void): [boolean, (work: Work) => void] {
  const [busy, setBusy] = useState(false);
  function start(work: Work): void {
    if (busy) return;
    setBusy(true);
    Promise.resolve()
      .then(work)
      .then((outcome) => typeof outcome === 'string' && toast(outcome))
      .catch((error: Error) => onFailure(error.message))
      .finally(() => {
        setBusy(false);
        refresh();
      });
  }
  return [busy, start];
}

type Tone = 'primary' | 'danger';

interface ButtonProps {
  label: string;
  tone?: Tone;
  icon?: IconName;
}

/** A button that changes something. A read-only viewer does not get it. */
export function Action({ label, tone, icon, run }: ButtonProps & { run: Work }): VNode | null {
  const [busy, start] = useWork((message) => toast(message, true));
  if (useSession().readOnly) return null;
  return (
    <button class={tone} aria-busy={busy} onClick={() => start(run)}>
      {icon && <Icon name={icon} />}
      {label}
    </button>
  );
}

interface DialogProps {
  title: string;
  confirm: string;
  tone?: Tone;
  /** Left out when the dialog only tells something. */
  submit?: (form: FormData) => Promise<unknown>;
  children: ComponentChildren;
}

/** The browser's own modal, which keeps the focus inside and gives it back. */
export function Dialog(props: DialogProps & { onClose: () => void }): VNode {
  const { title, confirm, tone = 'primary', submit, children, onClose } = props;
  const dialog = useRef<HTMLDialogElement>(null);
  const heading = useId();
  const [problem, setProblem] = useState('');
  const [busy, start] = useWork(setProblem);
  useLayoutEffect(() => dialog.current!.showModal(), []);

  function send(event: Event): void {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    setProblem('');
    start(async () => {
      const outcome = await submit?.(form);
      dialog.current?.close();
      return outcome;
    });
  }

  return (
    <dialog
      ref={dialog}
      aria-labelledby={heading}
      onClose={onClose}
      onCancel={(event) => busy && event.preventDefault()}
    >
      <form onSubmit={send}>
        <h2 id={heading}>{title}</h2>
        {children}
        {problem && (
          <p class="banner bad" role="alert">
            {problem}
          </p>
        )}
        <footer>
          {submit && (
            <button type="button" disabled={busy} onClick={() => dialog.current!.close()}>
              Back
            </button>
          )}
          <button class={tone} aria-busy={busy}>
            {confirm}
          </button>
        </footer>
      </form>
    </dialog>
  );
}

/** An `Action` that asks first. */
export function DialogAction({
  label,
  icon,
  ...dialog
}: ButtonProps & DialogProps & { prominent?: boolean }): VNode | null {
  const [open, setOpen] = useState(false);
  if (useSession().readOnly) return null;
  return (
    <>
      <button class={dialog.prominent ? 'primary' : undefined} aria-haspopup="dialog" onClick={() => setOpen(true)}>
        {icon && <Icon name={icon} />}
        {label}
      </button>
      {open && <Dialog {...dialog} onClose={() => setOpen(false)} />}
    </>
  );
}

export function CopyButton({ text, what }: { text: string; what: string }): VNode {
  const [copied, setCopied] = useState(false);
  async function copy(): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
      setCopied(true);
      setTimeout(() => setCopied(false), 2_000);
    } catch {
      // There is no clipboard over plain HTTP.
      toast('The browser did not allow copying. Select the text instead.', true);
    }
  }
  const label = `${copied ? 'Copied' : 'Copy'} ${what}`;
  return (
    <button type="button" class="quiet" aria-label={label} title={label} onClick={() => void copy()}>
      <Icon name={copied ? 'done' : 'copy'} />
    </button>
  );
}
