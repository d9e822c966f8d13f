import { Timer, within } from "./lifetime.js";

// A tab in sight takes over from a leader that stays silent for this long, as a frozen one does.
const ANSWER_MS = 4000;
const CHECK_MS = 30_000;

/**
 * The tabs of one device. They hear each other's messages, and one of them leads.
 * @template {{type: string}} Message
 */
export class Tabs {
  /** @type {BroadcastChannel | undefined} */
  #channel;
  #isLeading = false;
  /** This tab's wait for the lead, or its time in it. */
  #term;
  #check;
  #options;

  /**
   * @param {object} options
   * @param {string} options.name
   * @param {AbortSignal} options.signal
   * @param {(signal: AbortSignal) => void} options.lead The signal ends this tab's lead.
   * @param {(message: Message) => void} options.receive
   */
  constructor(options) {
    const { name, signal } = (this.#options = options);
    this.#term = within(signal);
    this.#check = new Timer(signal);
    // Pages without TLS have no locks, so each of those tabs has a connection of its own.
    if (!navigator.locks) {
      queueMicrotask(() => signal.aborted || options.lead(signal));
      return;
    }
    const channel = (this.#channel = new BroadcastChannel(name));
    channel.onmessage = ({ data }) => {
      if (data === "anybody?") this.#isLeading && channel.postMessage("here");
      else if (data === "here") this.#check.set(CHECK_MS, () => this.#askForLeader());
      else options.receive(data);
    };
    signal.addEventListener("abort", () => channel.close());
    document.addEventListener("visibilitychange", () => this.#askForLeader(), { signal });
    addEventListener("pagehide", () => this.#term.abort(), { signal });
    addEventListener("pageshow", ({ persisted }) => persisted && this.#standForLead(), { signal });
    this.#standForLead();
    this.#askForLeader();
  }

  /** To every tab, this one included. @param {Message} message */
  post(message) {
    if (this.#options.signal.aborted) return;
    this.#channel?.postMessage(message);
    this.#options.receive(message);
  }

  #askForLeader() {
    if (this.#isLeading || document.hidden) return this.#check.clear();
    this.#channel?.postMessage("anybody?");
    this.#check.set(ANSWER_MS, () => this.#isLeading || this.#standForLead({ steal: true }));
  }

  #standForLead({ steal = false } = {}) {
    this.#term.abort();
    const { signal } = (this.#term = within(this.#options.signal));
    const hold = async () => {
      if (signal.aborted) return;
      const ended = new Promise((resolve) => signal.addEventListener("abort", resolve));
      signal.addEventListener("abort", () => (this.#isLeading = false));
      this.#isLeading = true;
      this.#channel?.postMessage("here");
      this.#options.lead(signal);
      await ended;
    };
    navigator.locks.request(this.#options.name, steal ? { steal } : { signal }, hold).catch((error) => {
      if (signal.aborted) return;
      if (error.name === "AbortError") return this.#standForLead(); // another tab has taken over
      this.#isLeading = true; // the browser forbids locks along with storage
      this.#options.lead(signal);
    });
  }
}
