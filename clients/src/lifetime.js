// Timers that end with an AbortSignal, so that closing a client leaves nothing running.

/** One timeout. Setting it again replaces the earlier one. */
export class Timer {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #id;
  #signal;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.#signal = signal;
    signal.addEventListener("abort", () => this.clear(), { once: true });
  }

  /** @param {number} ms @param {() => void} action */
  set(ms, action) {
    this.clear();
    // A longer delay overflows, and would fire at once.
    if (!this.#signal.aborted) this.#id = setTimeout(action, Math.min(ms, 2 ** 31 - 1));
  }

  clear() {
    clearTimeout(this.#id);
  }
}

/** @param {number} ms @param {AbortSignal} signal @returns {Promise<void>} */
export function sleep(ms, signal) {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const stop = () => (clearTimeout(id), reject(signal.reason));
    const id = setTimeout(() => (signal.removeEventListener("abort", stop), resolve()), ms);
    signal.addEventListener("abort", stop, { once: true });
  });
}

/** A controller that is also aborted with its parent. @param {AbortSignal} parent */
export function within(parent) {
  const child = new AbortController();
  if (parent.aborted) child.abort();
  parent.addEventListener("abort", () => child.abort(), { signal: child.signal });
  return child;
}

/** The pause before another try: it doubles up to 30 s, and is partly random. @param {number} failures */
export const backOff = (failures) => Math.min(30_000, 500 * 2 ** failures) * (0.5 + Math.random() / 2);

/** `crypto.randomUUID` is missing on pages without TLS. */
export const randomId = () =>
  Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
