/**
 * The address as a link may have it: only `http` and `https`, and resolved against the page.
 * @param {string | null | undefined} url
 */
export function safeUrl(url) {
  try {
    const parsed = url ? new URL(url, document.baseURI) : undefined;
    return parsed && /^https?:$/.test(parsed.protocol) ? parsed.href : undefined;
  } catch {
    return undefined;
  }
}
