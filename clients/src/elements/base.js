import { Tocsin } from "../client.js";
import { Timer } from "../lifetime.js";
import { h, render } from "./dom.js";
import { Words } from "./texts.js";

const MINUTE_MS = 60_000;
const NOTICE_MS = 8000;

/** Elements with the same attributes share a client. @type {Map<string, {client: Tocsin, users: number}>} */
const clients = new Map();
/** @type {Map<string, CSSStyleSheet>} */
const sheets = new Map();
/** @type {typeof HTMLElement} */
const Base = globalThis.HTMLElement ?? class {};

/** What both elements have: a client, texts, notices, and drawing. */
export class TocsinElement extends Base {
  static observedAttributes = ["url", "token", "token-url", "service-worker", "lang", "count", "routes"];

  /** @type {Tocsin | undefined} */
  #given;
  /** @type {Tocsin | undefined} */
  #client;
  /** The attributes by which it has its client. @type {string | undefined} */
  #name;
  #using = new AbortController();
  /** @type {Partial<import("./texts.js").Texts>} */
  #texts = {};
  /** @type {{text: string, isFault?: boolean, undo?: () => Promise<unknown>} | undefined} */
  #notice;
  #noticeEnd = new Timer(this.#using.signal);
  #isDue = false;

  /** @param {string} css */
  constructor(css) {
    super();
    if (!sheets.has(css)) sheets.set(css, new CSSStyleSheet()).get(css)?.replaceSync(css);
    /** @protected */
    this.root = this.attachShadow({ mode: "open" });
    this.root.adoptedStyleSheets = [/** @type {CSSStyleSheet} */ (sheets.get(css))];
  }

  /** Set it to use a client of your own, in place of the attributes. */
  get client() {
    return this.#given ?? this.#client;
  }

  set client(client) {
    this.#given = client;
    this.update();
  }

  /** This element's own wording. */
  get texts() {
    return this.#texts;
  }

  set texts(texts) {
    this.#texts = texts ?? {};
    this.update();
  }

  connectedCallback() {
    // What was set before the element was defined hides the accessors.
    for (const name of /** @type {const} */ (["client", "texts"])) {
      if (!Object.hasOwn(this, name)) continue;
      const value = this[name];
      Reflect.deleteProperty(this, name);
      Reflect.set(this, name, value);
    }
    this.#chooseClient();
    this.update();
  }

  disconnectedCallback() {
    this.update();
  }

  attributeChangedCallback() {
    this.update();
  }

  /** Changes that come together are drawn once, and an element that only moves keeps its client. @protected */
  update() {
    if (this.#isDue) return;
    this.#isDue = true;
    queueMicrotask(() => {
      this.#chooseClient();
      this.#isDue = false;
      if (this.isConnected) this.draw();
    });
  }

  /** @protected */
  draw() {
    // A page that has chosen a colour scheme passes it on. Otherwise the system's applies.
    const followsSystem = getComputedStyle(this).colorScheme === "normal";
    const words = new Words(langOf(this), this.#texts);
    render(this.root, h("div.root", { "data-follows-system": followsSystem }, this.view(words)));
  }

  /** @protected @param {Words} _words @returns {import("./dom.js").Child} */
  view(_words) {
    return undefined;
  }

  /** Start to use a client, until the signal is aborted. @protected @param {Tocsin} _client @param {AbortSignal} _signal */
  use(_client, _signal) {}

  /** @protected @param {{subscribe(listener: () => void): () => void}} store @param {AbortSignal} signal */
  watch(store, signal) {
    signal.addEventListener("abort", store.subscribe(() => this.update()));
  }

  /** Runs what the person asked for, and tells them if it fails. @protected @param {Words} words @param {() => Promise<unknown> | undefined} action */
  async attempt(words, action) {
    this.tell(undefined);
    try {
      await action();
    } catch (error) {
      console.warn("Tocsin:", error);
      this.tell({ text: words.say("failed"), isFault: true });
    }
  }

  /** @protected @param {{text: string, isFault?: boolean, undo?: () => Promise<unknown>} | undefined} notice */
  tell(notice) {
    this.#notice = notice;
    if (notice) this.#noticeEnd.set(NOTICE_MS, () => this.tell(undefined));
    this.update();
  }

  /** @protected @param {Words} words */
  noticeView(words) {
    const notice = this.#notice, undo = notice?.undo;
    return h("div.notices", { role: "status" }, notice && h("p.notice", { "data-fault": Boolean(notice.isFault) }, notice.text,
      undo && h("button.link", { type: "button", onclick: () => this.attempt(words, undo) }, words.say("undo"))));
  }

  #chooseClient() {
    const [url, token, tokenUrl, serviceWorker] = TocsinElement.observedAttributes.map((name) => this.getAttribute(name) ?? undefined);
    const hasOwn = this.isConnected && !this.#given && (token || tokenUrl);
    const name = hasOwn ? JSON.stringify([url, token, tokenUrl, serviceWorker]) : undefined;
    const given = this.isConnected ? this.#given : undefined;
    if (name === this.#name && (name || given === this.#client)) return;

    this.#using.abort();
    const { signal } = (this.#using = new AbortController());
    this.#name = name;
    this.#client = given;
    this.#notice = undefined;
    this.#noticeEnd = new Timer(signal);
    if (name) {
      const shared = clients.get(name) ?? { client: new Tocsin({ url, token, tokenUrl, serviceWorker }), users: 0 };
      clients.set(name, shared);
      shared.users++;
      this.#client = shared.client;
      signal.addEventListener("abort", () => --shared.users || (clients.delete(name), shared.client.close()));
    }
    if (!this.#client) return;
    const clock = setInterval(() => this.update(), MINUTE_MS);
    signal.addEventListener("abort", () => clearInterval(clock));
    this.watch(this.#client, signal);
    this.use(this.#client, signal);
  }
}

/** @param {Element} element @returns {string | undefined} */
function langOf(element) {
  const root = element.getRootNode();
  return element.closest("[lang]")?.getAttribute("lang") ?? (root instanceof ShadowRoot ? langOf(root.host) : undefined);
}
