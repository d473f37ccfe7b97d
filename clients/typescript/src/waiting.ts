// Waits that an AbortSignal can end.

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
        for (const signal of signals) signal.removeEventListener("abort", resume);
        resolve();
      };
      // A longer timer would fire at once.
      const timer = ms < Infinity ? setTimeout(resume, Math.min(ms, 2 ** 31 - 1)) : undefined;
      this.#waiting.add(resume);
      for (const signal of signals) signal.addEventListener("abort", resume);
      if (signals.some((signal) => signal.aborted)) resume();
    });
  }
}

/** Ends early when a signal aborts. */
export function sleep(ms: number, ...signals: AbortSignal[]): Promise<void> {
  return new Notifier().wait(signals, ms);
}
