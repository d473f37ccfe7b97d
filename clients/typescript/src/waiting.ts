// Waits that an AbortSignal can end.

import { ConnectionLost } from "./errors.js";

const abortListeners = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Calls `listener` when the signal aborts, until the function that it returns is called. All share one real listener,
 * because Node.js warns of a leak from the eleventh.
 */
export function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = abortListeners.get(signal) ?? new Set();
  if (!abortListeners.has(signal)) {
    abortListeners.set(signal, listeners);
    signal.addEventListener("abort", () => listeners.forEach((each) => each()));
  }
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

/** A longer timer would fire at once, so an infinite time sets none. */
export function startTimer(ms: number, action: () => void): ReturnType<typeof setTimeout> | undefined {
  return ms < Infinity ? setTimeout(action, Math.min(Math.max(ms, 0), 2 ** 31 - 1)) : undefined;
}

/** Lets any number of loops sleep until something has changed. */
export class Notifier {
  #waiting = new Set<() => void>();

  notify(): void {
    for (const resume of this.#waiting) resume();
  }

  /** Resolves at the next notice, when a signal aborts, or after `ms`. */
  wait(signals: AbortSignal[], ms = Infinity): Promise<void> {
    return new Promise((resolve) => {
      const resume = (): void => {
        clearTimeout(timer);
        this.#waiting.delete(resume);
        for (const stopListening of listening) stopListening();
        resolve();
      };
      const timer = startTimer(ms, resume);
      const listening = signals.map((signal) => onAbort(signal, resume));
      this.#waiting.add(resume);
      if (signals.some((signal) => signal.aborted)) resume();
    });
  }
}

/** Ends early when a signal aborts. */
export function sleep(ms: number, ...signals: AbortSignal[]): Promise<void> {
  return new Notifier().wait(signals, ms);
}

/**
 * Throws `ConnectionLost` after `ms` in which the count that `progress` gives has not changed, or when `stop` aborts.
 * The work itself goes on.
 */
export async function within<Result>(
  ms: number,
  work: Promise<Result>,
  what: string,
  { stop, progress = () => 0 }: { stop?: AbortSignal; progress?: () => number } = {},
): Promise<Result> {
  const end = new Notifier();
  let isDone = false;
  const finish = (): void => {
    isDone = true;
    end.notify();
  };
  work.then(finish, finish);
  for (let count; count !== progress();) {
    count = progress();
    await end.wait(stop ? [stop] : [], ms);
    if (isDone) return work;
  }
  throw new ConnectionLost(`${what} took over ${ms / 1000} s`);
}
