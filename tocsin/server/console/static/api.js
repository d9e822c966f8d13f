// The console's requests, and the operator's key.

const KEY = "tocsin-console-key";
// Longer than the server's own patience.
const TIMEOUT_MS = 25_000, EXPLAIN_TIMEOUT_MS = 130_000;

export const session = {
  get key() { return sessionStorage.getItem(KEY); },
  set key(key) { key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY); },
  onRefused() {},
};

// An error has the answer's `status`, if there was one.
export async function ask(path, query = {}, key = session.key) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    headers: { Authorization: `Bearer ${key}` },
    signal: AbortSignal.timeout(path === "explain" ? EXPLAIN_TIMEOUT_MS : TIMEOUT_MS),
  }).catch(() => { throw new Error("the server cannot be reached"); });
  const { ok, status } = response, body = await response.json().catch(() => null);
  if (ok && body) return body;
  const detail = body?.detail ?? `the server answered ${status}`;
  if (status === 401) session.onRefused(detail);
  throw Object.assign(new Error(detail), { status });
}
