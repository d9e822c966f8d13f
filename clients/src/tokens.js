import { TocsinError } from "./error.js";
import { randomId } from "./lifetime.js";

const DEVICE_KEY = "tocsin-device-id";
const TIMEOUT_MS = 15_000;
const SHORTEST_USE_MS = 1000;

/** @typedef {{workspace: string, userId: string, deviceId: string}} Identity */
/** @typedef {(device: {deviceId: string}) => Promise<string | null> | string | null} GetToken Null means signed out. */

/** The person's JWT. A new one is fetched once half of its life has passed. */
export class Tokens {
  /** Whom the first token named. @type {Identity | undefined} */
  identity;
  /** Where the service worker can fetch a token too. @type {string | undefined} */
  url;
  /** @type {{token: string, until: number} | undefined} */
  #held;
  /** @type {Promise<string> | undefined} */
  #fetching;
  #source;
  #isFixed;
  #onSignedOut;

  /**
   * @param {{token?: string | GetToken, tokenUrl?: string}} options
   * @param {AbortSignal} signal
   * @param {() => void} onSignedOut
   */
  constructor({ token, tokenUrl }, signal, onSignedOut) {
    if (!token === !tokenUrl) throw new TypeError("Tocsin needs either a token or a tokenUrl");
    const deviceId = ownDeviceId();
    if (tokenUrl) {
      const url = new URL(tokenUrl, document.baseURI);
      url.searchParams.set("device_id", deviceId);
      this.url = url.href;
    }
    this.#isFixed = typeof token === "string";
    this.#source = async () =>
      typeof token === "function" ? token({ deviceId }) : token || fetchToken(String(this.url), signal);
    this.#onSignedOut = onSignedOut;
  }

  /** @returns {Promise<string>} */
  async get() {
    if (this.#held && Date.now() < this.#held.until) return this.#held.token;
    return (this.#fetching ??= this.#fetch().finally(() => (this.#fetching = undefined)));
  }

  /** The held token will not do: it is near its end, or was refused. @param {{refused: boolean}} why */
  discard({ refused }) {
    this.#held = undefined;
    if (refused && this.#isFixed) this.#onSignedOut();
  }

  async #fetch() {
    const token = await this.#source();
    if (token) {
      const { workspace, sub, device_id, exp, iat = Date.now() / 1000 } = claimsOf(token);
      const identity = { workspace: String(workspace), userId: String(sub), deviceId: String(device_id) };
      // Somebody else may have logged in, in another tab. Their feed must not join this one.
      if (JSON.stringify((this.identity ??= identity)) === JSON.stringify(identity)) {
        this.#held = { token, until: Date.now() + Math.max(SHORTEST_USE_MS, 500 * (exp - iat)) };
        return token;
      }
    }
    this.#onSignedOut();
    throw new TocsinError("the person is signed out", { status: 401 });
  }
}

/** The answer is the JWT itself, or JSON with a `token`. @param {string} url @param {AbortSignal} signal */
async function fetchToken(url, signal) {
  const patience = AbortSignal.any([signal, AbortSignal.timeout(TIMEOUT_MS)]);
  const response = await fetch(url, { credentials: "include", cache: "no-store", signal: patience });
  if (response.status === 401 || response.status === 403) return null;
  if (!response.ok) throw new TocsinError(`the tokenUrl answered ${response.status}`, { status: response.status });
  const text = (await response.text()).trim();
  return text.startsWith("{") ? String(JSON.parse(text).token) : text;
}

/** @param {string} token */
function claimsOf(token) {
  try {
    const binary = atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/"));
    return JSON.parse(new TextDecoder().decode(Uint8Array.from(binary, (char) => char.charCodeAt(0))));
  } catch {
    throw new TocsinError("the token is not a JWT");
  }
}

/** It is the same in all of this browser's tabs, unless the browser forbids storage. */
function ownDeviceId() {
  const fresh = `browser-${randomId()}`;
  try {
    if (!localStorage.getItem(DEVICE_KEY)) localStorage.setItem(DEVICE_KEY, fresh);
    return localStorage.getItem(DEVICE_KEY) ?? fresh;
  } catch {
    return fresh;
  }
}
