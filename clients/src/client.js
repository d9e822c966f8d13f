import { Activity } from "./activity.js";
import { TocsinError } from "./error.js";
import { Feed } from "./feed.js";
import { Leader } from "./leader.js";
import { backOff, randomId, Timer, within } from "./lifetime.js";
import { safeUrl } from "./links.js";
import { Preferences } from "./preferences.js";
import { fetchJson } from "./retrying.js";
import { Store } from "./store.js";
import { SystemNotifications } from "./system.js";
import { Tabs } from "./tabs.js";
import { Tokens } from "./tokens.js";

const IDLE_AFTER_MS = 120_000;
const REPEAT_READS_MS = 5000;
const MAX_UNCONFIRMED_READS = 50;
const TRIES = 3;
const OWN_PATH = "/v1/client/";

/**
 * @typedef {object} Options
 * @property {string} [url] Where Tocsin is reached. By default, the server that this file came from.
 * @property {string} [tokenUrl] Your own endpoint that signs a JWT. It gets the cookies and `?device_id=`.
 * @property {string | import("./tokens.js").GetToken} [token] In place of `tokenUrl`: a JWT, or a function that gives one.
 * @property {string | ServiceWorkerRegistration} [serviceWorker] Your service worker or its URL, for system notifications.
 * @property {number} [idleAfterMs] How long without input makes the person idle. The default is two minutes.
 */

/**
 * @typedef {object} Events
 * @property {CustomEvent<import("./types.js").LiveNotification>} notification One has come. Every tab hears of it.
 * @property {CustomEvent<import("./system.js").Clicked>} open A system notification was clicked. Unless you prevent it, its URL is opened.
 */

/**
 * One person's notifications in this page.
 * @extends {Store<{status: import("./types.js").Status, isIdle: boolean}>}
 */
export class Tocsin extends Store {
  #life;
  /** It ends before `#life` does if the person is signed out. */
  #session;
  #url;
  #tokens;
  #activity;
  #events = new EventTarget();
  #tab = randomId();
  /** @type {Tabs<import("./types.js").TabMessage> | undefined} */
  #tabs;
  /** @type {Leader | undefined} */
  #leader;
  /** @type {import("./feed.js").Shared} */
  #feeds;
  /** @type {Map<string, number | undefined>} */
  #unconfirmedReads = new Map();
  #repeating;
  #starting;

  /** @param {Options} options */
  constructor(options) {
    const life = new AbortController();
    super({ status: "connecting", isIdle: false }, life.signal);
    this.#life = life;
    const { signal } = (this.#session = within(life.signal));
    this.#url = serverUrl(options.url);
    this.#tokens = new Tokens(options, signal, () => this.#end("signed-out"));
    this.#activity = new Activity(options.idleAfterMs ?? IDLE_AFTER_MS, signal, () => this.#reportPresence());
    this.#repeating = new Timer(signal);
    this.#starting = new Timer(signal);

    const request = this.request.bind(this);
    this.#feeds = { request, views: new Set(), marks: new Set(), signal };
    /** What the person was told, newest first, without what they have archived. */
    this.feed = new Feed(this.#feeds, {});
    /** The person's choices. They are loaded when somebody first subscribes. */
    this.preferences = new Preferences(request, signal);
    /** Notifications of the operating system, and Web Push. */
    this.system = new SystemNotifications({
      url: this.#url,
      serviceWorker: options.serviceWorker,
      tokens: this.#tokens,
      request,
      signal,
      onClick: (clicked) => this.#open(clicked),
    });
    for (const store of [this.feed, this.system]) store.subscribe(() => this.#leader && this.system.follow(this.feed.state));
    addEventListener("online", () => this.#start(), { signal });
    this.#start();
  }

  /** Whom the token names, once there has been one. */
  get identity() {
    return this.#tokens.identity;
  }

  /**
   * @template {keyof Events} Name
   * @param {Name} name
   * @param {(event: Events[Name]) => void} listener
   * @returns {() => void} Removes the listener.
   */
  on(name, listener) {
    const listening = within(this.#life.signal);
    this.#events.addEventListener(name, /** @type {EventListener} */ (listener), { signal: listening.signal });
    return () => listening.abort();
  }

  /** Another list of the same entries. Close it when it is no longer shown. @param {import("./feed.js").Filter} filter */
  openFeed(filter) {
    const feed = new Feed(this.#feeds, filter);
    if (this.#tabs) feed.refresh();
    return feed;
  }

  /** The threads that this tab shows. While the person looks at one, it notifies them nowhere. @param {readonly string[]} threadIds */
  setFocus(threadIds) {
    this.#activity.setFocus([...threadIds]);
  }

  /** Count the person as idle at this tab whatever they do, until this is called with false. @param {boolean} isAway */
  setAway(isAway) {
    this.#activity.setAway(isAway);
  }

  /**
   * The person has read a thread up to `seq`, or to its end. It is repeated until the server has it.
   * @param {string} threadId
   * @param {number} [seq]
   */
  read(threadId, seq) {
    const reads = this.#unconfirmedReads;
    reads.delete(threadId);
    reads.set(threadId, seq);
    for (const oldest of [...reads.keys()].slice(0, -MAX_UNCONFIRMED_READS)) reads.delete(oldest);
    this.#tabs?.post({ type: "read", threadId, seq });
    this.#repeating.set(REPEAT_READS_MS, () => this.#repeatReads());
  }

  /**
   * Any call of the device API, such as `request("GET", "badge")`.
   * @param {string} method
   * @param {string} path What follows `/v1/me/`.
   * @param {object} [body]
   * @returns {Promise<any>} Null if the answer has no body.
   */
  async request(method, path, body) {
    const { signal } = this.#session;
    const attempt = async () => {
      signal.throwIfAborted();
      const headers = { Authorization: `Bearer ${await this.#tokens.get()}`, ...(body && { "Content-Type": "application/json" }) };
      // With keepalive, a mark outlives the click that leaves the page.
      const request = { method, headers, body: body && JSON.stringify(body), keepalive: Boolean(body) };
      return fetchJson(`${this.#url}/v1/me/${path}`, request, { tries: TRIES, signal });
    };
    return attempt().catch((error) => {
      if (!(error instanceof TocsinError && error.status === 401) || signal.aborted) throw error;
      this.#tokens.discard({ refused: true });
      if (signal.aborted) throw error;
      return attempt();
    });
  }

  /** Ends the connection, the timers and the listeners. Web Push stays on: see `system.disable`. */
  close() {
    this.#end("closed");
    this.#life.abort();
  }

  /** The tabs find each other by whom the token names. */
  async #start(failures = 0) {
    const { signal } = this.#session;
    try {
      await this.#tokens.get();
    } catch (error) {
      if (signal.aborted || this.#tabs) return;
      if (!failures) console.warn("Tocsin could not get a token:", error);
      this.set({ status: "offline" });
      return this.#starting.set(backOff(failures), () => this.#start(failures + 1));
    }
    if (signal.aborted || this.#tabs) return;
    const tabs = new Tabs({
      name: `tocsin ${this.#url} ${JSON.stringify(this.identity)}`,
      signal,
      lead: (term) => this.#lead(term),
      receive: (/** @type {import("./types.js").TabMessage} */ message) => this.#receive(message),
    });
    this.#tabs = tabs;
    tabs.post({ type: "hello", tab: this.#tab });
    for (const feed of this.#feeds.views) feed.refresh();
    this.system.start();
  }

  /** @param {AbortSignal} signal */
  #lead(signal) {
    this.#leader = new Leader({
      url: this.#url,
      tokens: this.#tokens,
      signal,
      post: (message) => signal.aborted || this.#tabs?.post(message),
      onUnseen: (notification) => this.system.show(notification),
    });
    signal.addEventListener("abort", () => (this.#leader = undefined));
    this.#tabs?.post({ type: "status", status: "connecting" });
  }

  /** @param {import("./types.js").TabMessage} message */
  #receive(message) {
    this.#leader?.receive(message);
    if (message.type === "status" && (message.to ?? this.#tab) === this.#tab) {
      if (message.status === "signed-out") return this.#end("signed-out");
      this.set({ status: message.status });
      if (message.status !== "offline") this.#reportPresence();
      if (message.status === "connected") this.#catchUp();
    } else if (message.type === "read-confirmed") {
      if (this.#unconfirmedReads.get(message.threadId) === message.seq) this.#unconfirmedReads.delete(message.threadId);
    } else if (message.type === "frame") {
      const { frame } = message;
      for (const feed of this.#feeds.views) feed.receive(frame);
      if (frame.type === "preferences.updated") this.preferences.refresh(frame.changed);
      if (frame.type === "notification.created") this.#events.dispatchEvent(new CustomEvent("notification", { detail: frame }));
    }
  }

  #catchUp() {
    this.#repeatReads();
    for (const feed of this.#feeds.views) feed.refresh();
    this.preferences.refresh();
  }

  #repeatReads() {
    for (const [threadId, seq] of [...this.#unconfirmedReads]) this.read(threadId, seq);
  }

  #reportPresence() {
    this.#tabs?.post({ type: "presence", tab: this.#tab, ...this.#activity.report });
    this.set({ isIdle: this.#activity.isIdle });
  }

  /** @param {import("./system.js").Clicked} clicked */
  #open(clicked) {
    const url = safeUrl(clicked.url);
    const goesOn = this.#events.dispatchEvent(new CustomEvent("open", { detail: clicked, cancelable: true }));
    if (goesOn && url) location.assign(url);
  }

  /** @param {"signed-out" | "closed"} status */
  #end(status) {
    if (status === "signed-out") {
      if (this.#session.signal.aborted) return;
      for (const store of [...this.#feeds.views, this.preferences]) store.clear();
    }
    this.#tabs?.post({ type: "presence", tab: this.#tab, focus: [], activeUntil: 0, isInFront: false });
    this.#session.abort();
    this.set({ status });
  }
}

/** @param {string | undefined} given */
function serverUrl(given) {
  const own = import.meta.url ?? "";
  const url = given ?? (own.includes(OWN_PATH) ? own.slice(0, own.lastIndexOf(OWN_PATH)) : undefined);
  if (url === undefined) throw new TypeError("Tocsin needs a url");
  return new URL(url || "/", document.baseURI).href.replace(/\/$/, "");
}
