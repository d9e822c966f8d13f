import { TocsinError } from "./error.js";
import { backOff, sleep, within, Timer } from "./lifetime.js";

const TIMEOUT_MS = 15_000;
const LONGEST_WAIT_MS = 30_000;
const WORTH_RETRYING = [408, 429, 502, 503, 504];

/**
 * A request that is safe to repeat, and its JSON answer if it has one.
 * @param {string} url
 * @param {RequestInit} request
 * @param {{tries: number, signal: AbortSignal}} options
 * @returns {Promise<any>}
 */
export async function fetchJson(url, request, { tries, signal }) {
  for (let failures = 0; ; failures++) {
    const attempt = within(signal);
    new Timer(attempt.signal).set(TIMEOUT_MS, () => attempt.abort());
    let error, wait = backOff(failures);
    try {
      const response = await fetch(url, { ...request, signal: attempt.signal });
      if (response.ok) return JSON.parse((await response.text()) || "null");
      error = await TocsinError.from(response);
      wait = Math.max(wait, 1000 * Number(response.headers.get("Retry-After")) || 0);
    } catch (cause) {
      signal.throwIfAborted();
      error = new TocsinError("Tocsin cannot be reached", { cause });
    } finally {
      attempt.abort();
    }
    const isPassing = error.status === undefined || WORTH_RETRYING.includes(error.status);
    if (!isPassing || failures + 1 >= tries || wait > LONGEST_WAIT_MS) throw error;
    await sleep(wait, signal);
  }
}
