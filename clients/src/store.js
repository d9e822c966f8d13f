/**
 * A value that changes, in the shape that React's `useSyncExternalStore` and Svelte expect.
 * @template T
 */
export class Store {
  /** @type {Set<(state: T) => void>} */
  #listeners = new Set();
  #state;

  /** @param {T} state @param {AbortSignal} signal */
  constructor(state, signal) {
    this.#state = state;
    signal.addEventListener("abort", () => this.#listeners.clear());
  }

  /** It is replaced at each change, and never altered. */
  get state() {
    return this.#state;
  }

  /**
   * Calls the listener now, and at each change.
   * @param {(state: T) => void} listener
   * @returns {() => void} Ends the subscription.
   */
  subscribe(listener) {
    this.#listeners.add(listener);
    listener(this.#state);
    return () => void this.#listeners.delete(listener);
  }

  /** @protected @param {Partial<T>} changes */
  set(changes) {
    const next = { ...this.#state, ...changes };
    if (JSON.stringify(next) === JSON.stringify(this.#state)) return;
    this.#state = next;
    for (const listener of [...this.#listeners]) {
      try {
        listener(this.#state);
      } catch (error) {
        reportError(error);
      }
    }
  }
}
