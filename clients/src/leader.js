import { Timer } from "./lifetime.js";
import { Socket } from "./socket.js";

const MAX_FOCUS_THREADS = 100;

/** @typedef {import("./types.js").TabMessage} TabMessage */

/** The tab that holds the device's one connection, and speaks on it for all the tabs. */
export class Leader {
  /** @type {Map<string, import("./types.js").TabPresence>} */
  #tabs = new Map();
  /** What the server was last told. @type {{focus?: string, idle?: boolean}} */
  #told = {};
  #idling;
  #socket;
  #post;

  /**
   * @param {object} options
   * @param {string} options.url
   * @param {import("./tokens.js").Tokens} options.tokens
   * @param {AbortSignal} options.signal
   * @param {(message: TabMessage) => void} options.post
   * @param {(notification: import("./types.js").LiveNotification) => void} options.onUnseen For one that came while no tab was in front of the person.
   */
  constructor({ url, tokens, signal, post, onUnseen }) {
    this.#post = post;
    this.#idling = new Timer(signal);
    this.#socket = new Socket({
      url,
      tokens,
      signal,
      onFrame: (frame) => {
        post({ type: "frame", frame });
        if (frame.type !== "notification.created") return;
        if (![...this.#tabs.values()].some((tab) => tab.isInFront)) onUnseen(frame);
        this.#socket.send({ type: "ack", nid: frame.nid });
      },
      onStatus: (status) => {
        this.#told = {};
        // Before `ready`, so that presence is right from its first moment.
        this.#reportPresence();
        this.#socket.send({ type: "ready" });
        post({ type: "status", status });
      },
    });
  }

  /** @param {TabMessage} message */
  async receive(message) {
    if (message.type === "hello") {
      this.#post({ type: "status", status: this.#socket.status, to: message.tab });
    } else if (message.type === "presence") {
      const wasActive = this.#tabs.has(message.tab);
      this.#tabs.set(message.tab, message);
      this.#reportPresence();
      if (!wasActive && this.#tabs.has(message.tab) && this.#socket.status === "offline") this.#socket.wake();
    } else if (message.type === "read") {
      const frame = { type: "read", thread_id: message.threadId, last_read_seq: message.seq };
      if (await this.#socket.sendSurely(frame)) this.#post({ ...message, type: "read-confirmed" });
    }
  }

  /** A tab counts until its person has been still for too long, so one that crashed needs no goodbye. */
  #reportPresence() {
    for (const [tab, { activeUntil }] of this.#tabs) if (activeUntil <= Date.now()) this.#tabs.delete(tab);
    const active = [...this.#tabs.values()], idle = !active.length;
    const thread_ids = [...new Set(active.flatMap((tab) => tab.focus))].sort().slice(0, MAX_FOCUS_THREADS);
    const focus = JSON.stringify(thread_ids);
    if (focus !== this.#told.focus) this.#socket.send({ type: "focus", thread_ids });
    if (idle !== this.#told.idle) this.#socket.send({ type: "idle", idle });
    this.#told = { focus, idle };
    const next = Math.min(...active.map((tab) => tab.activeUntil));
    if (!idle) this.#idling.set(next - Date.now(), () => this.#reportPresence());
  }
}
