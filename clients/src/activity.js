import { Timer } from "./lifetime.js";

// Input is passed on at most this often.
const REPORT_MS = 5000;

/** Whether the person is at this tab, and which threads it shows them. */
export class Activity {
  /** @type {string[]} */
  #focus = [];
  #isAway = false;
  #hasLeft = false;
  #lastInput = Date.now();
  #idleAfterMs;
  #idling;
  #onChange;

  /** @param {number} idleAfterMs @param {AbortSignal} signal @param {() => void} onChange */
  constructor(idleAfterMs, signal, onChange) {
    this.#idleAfterMs = idleAfterMs;
    this.#idling = new Timer(signal);
    this.#onChange = onChange;
    const noteInput = () => {
      if (Date.now() - this.#lastInput >= Math.min(REPORT_MS, idleAfterMs / 2)) this.#renew();
    };
    for (const name of ["pointerdown", "pointermove", "keydown", "wheel"]) {
      addEventListener(name, noteInput, { signal, passive: true, capture: true });
    }
    document.addEventListener("visibilitychange", () => (document.hidden ? onChange() : this.#renew()), { signal });
    addEventListener("focus", () => this.#renew(), { signal });
    addEventListener("pagehide", () => ((this.#hasLeft = true), onChange()), { signal });
    addEventListener("pageshow", () => ((this.#hasLeft = false), this.#renew()), { signal });
    addEventListener("blur", onChange, { signal });
    this.#idling.set(idleAfterMs + 1, onChange);
  }

  get isIdle() {
    return this.report.activeUntil <= Date.now();
  }

  /** A hidden tab shows no thread, but its person may well be at the next one. */
  get report() {
    const activeUntil = this.#isAway || this.#hasLeft ? 0 : this.#lastInput + this.#idleAfterMs;
    return { focus: document.hidden ? [] : this.#focus, activeUntil, isInFront: !document.hidden && document.hasFocus() };
  }

  /** @param {string[]} threadIds */
  setFocus(threadIds) {
    if (JSON.stringify(threadIds) === JSON.stringify(this.#focus)) return;
    this.#focus = threadIds;
    this.#onChange();
  }

  /** @param {boolean} isAway */
  setAway(isAway) {
    this.#isAway = isAway;
    this.#renew();
  }

  #renew() {
    this.#lastInput = Date.now();
    this.#idling.set(this.#idleAfterMs + 1, this.#onChange);
    this.#onChange();
  }
}
