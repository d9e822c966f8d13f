import { backOff, Timer, within } from "./lifetime.js";

const PING_MS = 30_000;
// For a handshake, a `pong`, or the answer to `authenticate`.
const ANSWER_MS = 12_000;
const RETRY_MS = 3000;
const UNAUTHENTICATED = 4401, ACCESS_ENDED = 4403, REPLACED = 4409;

/** @typedef {import("./types.js").Frame} Frame */
/** @typedef {import("./types.js").Status} Status */

/** The WebSocket, kept open and authenticated until the signal is aborted. */
export class Socket {
  /** @type {Status} */
  status = "connecting";
  /** @type {WebSocket | undefined} */
  #socket;
  /** The current connection, or the wait for the next. */
  #attempt;
  #failures = 0;
  /** For each `ping` that awaits its `pong`. @type {((isConfirmed: boolean) => void)[]} */
  #pings = [];
  #hadError = false;
  #watchdog;
  #renewal;
  #options;

  /**
   * @param {object} options
   * @param {string} options.url
   * @param {import("./tokens.js").Tokens} options.tokens
   * @param {AbortSignal} options.signal
   * @param {(frame: Frame) => void} options.onFrame
   * @param {(status: Status) => void} options.onStatus
   */
  constructor(options) {
    const { signal } = (this.#options = options);
    this.#attempt = within(signal);
    this.#watchdog = new Timer(signal);
    this.#renewal = new Timer(signal);
    addEventListener("online", () => this.wake(), { signal });
    addEventListener("offline", () => this.wake(), { signal });
    this.#connect();
  }

  /** Stop waiting to reconnect, or else check that the connection is alive. */
  wake() {
    if (this.status === "connected") this.#ping();
    else if (this.status !== "signed-out" && !this.#socket) this.#connect();
  }

  /** Without a connection the frame is dropped. @param {object} frame */
  send(frame) {
    if (this.status === "connected") this.#socket?.send(JSON.stringify(frame));
  }

  /** Resolves to whether the frame is known to be in the log. @param {object} frame */
  async sendSurely(frame) {
    this.send(frame);
    return this.status === "connected" && this.#ping();
  }

  /** @returns {Promise<boolean>} */
  #ping() {
    if (!this.#pings.length) this.#watchdog.set(ANSWER_MS, () => this.#ended());
    this.send({ type: "ping" });
    return new Promise((resolve) => this.#pings.push(resolve));
  }

  #nextAttempt() {
    this.#attempt.abort();
    return (this.#attempt = within(this.#options.signal)).signal;
  }

  async #connect() {
    const signal = this.#nextAttempt();
    const token = await this.#options.tokens.get().catch((error) => {
      if (!signal.aborted && !this.#failures) console.warn("Tocsin could not get a token:", error);
    });
    if (signal.aborted) return;
    if (!token) return this.#ended();
    const socket = (this.#socket = new WebSocket(`${this.#options.url.replace(/^http/, "ws")}/v1/live`));
    const hello = JSON.stringify({ type: "authenticate", token, platform: "web", acks: true });
    this.#watchdog.set(ANSWER_MS, () => this.#ended());
    socket.addEventListener("open", () => socket.send(hello), { signal });
    socket.addEventListener("message", ({ data }) => this.#receive(JSON.parse(data)), { signal });
    socket.addEventListener("close", ({ code, reason }) => this.#ended(code, reason), { signal });
    signal.addEventListener("abort", () => {
      socket.close();
      this.#socket = undefined;
      this.#watchdog.clear();
      this.#renewal.clear();
      for (const settle of this.#pings.splice(0)) settle(false);
    });
  }

  /** @param {number} [code] @param {string} [reason] */
  #ended(code, reason) {
    const signal = this.#nextAttempt();
    if (code === ACCESS_ENDED) return this.#become("signed-out");
    if (code === UNAUTHENTICATED) {
      if (!this.#failures) console.warn("Tocsin refused the token:", reason);
      this.#options.tokens.discard({ refused: true });
    }
    // A replaced connection waits until the person comes back, or two browsers would take turns.
    if (code !== REPLACED) new Timer(signal).set(backOff(this.#failures++), () => this.#connect());
    if (!signal.aborted) this.#become("offline");
  }

  /** @param {Frame} frame */
  #receive(frame) {
    if (frame.type === "error" && frame.frame === "read") this.#hadError ||= frame.code === "unavailable";
    if (frame.type === "pong") {
      this.#pings.shift()?.(!this.#hadError);
      this.#hadError = false;
    }
    // A socket can die without a word, after a change of network for one.
    if (this.#pings.length) this.#watchdog.set(ANSWER_MS, () => this.#ended());
    else this.#watchdog.set(PING_MS, () => this.#ping());

    if (frame.type === "authenticated" || frame.type === "renewed") this.#renewIn(500 * frame.expires_in);
    if (frame.type === "authenticated") {
      this.#failures = 0;
      this.#become("connected");
    }
    if (frame.type === "error" && frame.code !== "unavailable") console.error("Tocsin:", frame.detail);
    if (frame.type === "error" && frame.frame === "renew") this.#renewIn(RETRY_MS);
    if (!["pong", "renewed", "error"].includes(frame.type)) this.#options.onFrame(frame);
  }

  /** @param {number} ms */
  #renewIn(ms) {
    const { tokens } = this.#options;
    this.#renewal.set(Math.max(1000, ms), () => {
      tokens.discard({ refused: false });
      tokens.get().then((token) => this.send({ type: "renew", token }), () => this.#renewIn(RETRY_MS));
    });
  }

  /** @param {Status} status */
  #become(status) {
    this.#options.onStatus((this.status = status));
  }
}
