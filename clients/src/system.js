import { fetchJson } from "./retrying.js";
import { Store } from "./store.js";

/** @typedef {{nid: string, kind: string, key?: string, url?: string, thread_id?: string, message_id?: string, target_id?: string, routing?: Record<string, unknown>}} Clicked */
/**
 * `status` is "unavailable" without a service worker, and "blocked" if the person has refused in the browser.
 * With `hasPush`, notifications also come while no tab is open.
 * @typedef {{status: "unavailable" | "blocked" | "off" | "on", hasPush: boolean}} SystemState
 */

/** @type {SystemState} */
export const NO_SYSTEM = { status: "unavailable", hasPush: false };

/**
 * The page's side of system notifications. The service worker shows them all, pushed or not.
 * @extends {Store<SystemState>}
 */
export class SystemNotifications extends Store {
  /** @type {ServiceWorkerRegistration | undefined} */
  #registration;
  /** The keys that the feed listed last time. @type {string[] | undefined} */
  #listed;
  #options;

  /**
   * @param {object} options
   * @param {string} options.url
   * @param {string | ServiceWorkerRegistration | undefined} options.serviceWorker
   * @param {import("./tokens.js").Tokens} options.tokens
   * @param {import("./types.js").Request} options.request
   * @param {AbortSignal} options.signal
   * @param {(clicked: Clicked) => void} options.onClick
   */
  constructor(options) {
    super(NO_SYSTEM, options.signal);
    this.#options = options;
  }

  /** Asks for the browser's permission, so call it from a click. Web Push is included if the server has a key. */
  async enable() {
    if (!this.#registration) throw new Error("system notifications need the option serviceWorker, and a page with TLS");
    try {
      if ((await Notification.requestPermission()) !== "granted") return;
      localStorage.setItem(this.#choiceKey, "on");
      await this.#subscribe();
    } finally {
      this.#update();
    }
  }

  /** Turns them off in this browser, and takes away those that are shown. Call it before the person logs out. */
  async disable() {
    const registration = this.#registration;
    if (!registration) return;
    localStorage.removeItem(this.#choiceKey);
    this.#update();
    // The service worker holds this lock while it shows one.
    await navigator.locks.request("tocsin-notifications", async () => {
      for (const shown of await registration.getNotifications()) if (shown.data?.nid) shown.close();
    });
    const subscription = await registration.pushManager?.getSubscription();
    if (!subscription) return;
    await subscription.unsubscribe();
    await this.#options.request("POST", "registrations/remove", { provider: "webpush", token: subscription.endpoint });
  }

  /** @internal */
  async start() {
    const { serviceWorker, signal, tokens, url } = this.#options;
    if (!serviceWorker || !navigator.serviceWorker || !globalThis.Notification) return;
    try {
      const registration = typeof serviceWorker === "string" ? await navigator.serviceWorker.register(serviceWorker) : serviceWorker;
      await activated(registration, signal);
      this.#registration = registration;
      this.#tell({ tocsin: "configure", url, tokenUrl: tokens.url, identity: tokens.identity });
      navigator.serviceWorker.addEventListener("message", (event) => this.#receive(event), { signal });
      navigator.serviceWorker.startMessages();
      for (const name of ["storage", "focus"]) addEventListener(name, () => this.#update(), { signal });
      this.#update();
      // Each visit renews the registration, and moves it to whoever is logged in now.
      if (this.state.status === "on") await this.#subscribe();
    } catch (error) {
      if (!signal.aborted) console.warn("Tocsin could not set up system notifications:", error);
    }
  }

  /** @internal @param {import("./types.js").LiveNotification} notification */
  show({ preview, ...notification }) {
    const workspace = this.#options.tokens.identity?.workspace;
    if (this.state.status === "on") this.#tell({ tocsin: "show", push: { ...notification, ...preview, workspace, text: document.title } });
  }

  /** Edits, deletions and reads also apply to what the system shows. @internal @param {import("./feed.js").FeedState} feed */
  follow({ entries, as_of, badge, total_badge, isLoaded, hasMore }) {
    if (!isLoaded || this.state.status !== "on") return;
    const keys = new Set(entries.map((entry) => entry.key)), removed = this.#listed?.filter((key) => !keys.has(key));
    // At the start of a visit, whatever is no longer listed has gone meanwhile.
    const isWhole = !this.#listed && !hasMore;
    this.#listed = [...keys];
    const feed = { entries, removed, isWhole, as_of, badge, total_badge };
    this.#tell({ tocsin: "follow", workspace: this.#options.tokens.identity?.workspace, feed });
  }

  get #choiceKey() {
    return `tocsin-system-notifications ${this.#registration?.scope}`;
  }

  #update() {
    const isChosen = Notification.permission === "granted" && localStorage.getItem(this.#choiceKey) !== null;
    const status = Notification.permission === "denied" ? "blocked" : isChosen ? "on" : "off";
    this.set({ status, hasPush: status === "on" && this.state.hasPush });
  }

  async #subscribe() {
    const { url, signal, request } = this.#options, manager = this.#registration?.pushManager;
    this.#update();
    const { vapid_public_key: key } = await fetchJson(`${url}/v1/client/config.json`, {}, { tries: 3, signal });
    if (!key || !manager) return;
    const options = { userVisibleOnly: true, applicationServerKey: key };
    const subscription = await manager.subscribe(options).catch(async (error) => {
      if (error.name !== "InvalidStateError") throw error;
      await (await manager.getSubscription())?.unsubscribe(); // it was made with an earlier key
      return manager.subscribe(options);
    });
    const { endpoint, keys } = subscription.toJSON();
    await request("POST", "registrations", { platform: "web", provider: "webpush", payload_mode: "full", token: endpoint, keys });
    this.set({ hasPush: this.state.status === "on" });
  }

  /** @param {object} message */
  #tell(message) {
    this.#registration?.active?.postMessage(message);
  }

  /** @param {MessageEvent} event */
  #receive({ data, ports }) {
    if (data?.scope !== this.#registration?.scope) return;
    if (data.tocsin === "open") this.#options.onClick(data.push);
    if (data.tocsin === "token") this.#options.tokens.get().then((token) => ports[0].postMessage(token), () => {});
  }
}

/** @param {ServiceWorkerRegistration} registration @param {AbortSignal} signal */
async function activated(registration, signal) {
  while (!registration.active) {
    const worker = registration.installing ?? registration.waiting;
    if (!worker) throw new Error("the service worker did not install");
    await new Promise((resolve) => worker.addEventListener("statechange", resolve, { once: true, signal }));
  }
  signal.throwIfAborted();
}
