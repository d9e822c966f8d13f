import { TocsinError } from "../error.js";
import { EMPTY_FEED } from "../feed.js";
import { within } from "../lifetime.js";
import { TocsinElement } from "./base.js";
import { h } from "./dom.js";
import { entryView } from "./entry.js";
import { icon, iconButton } from "./icons.js";
import { BELL_CSS } from "./styles.js";

const MAX_COUNT = 99;
const GAP_PX = 8;
const LOAD_AHEAD_PX = 200;
const TABS = /** @type {const} */ (["inbox", "unread", "archived"]);
const EMPTY = /** @type {const} */ ({ inbox: "emptyInbox", unread: "emptyUnread", archived: "emptyArchived" });
const SWING = [0, 16, -14, 10, -6, 3, 0].map((degrees) => ({ rotate: `${degrees}deg` }));

/** @typedef {import("../types.js").Entry} Entry */
/** @typedef {import("./texts.js").Words} Words */

/**
 * A bell with the number of unread notifications, and their list.
 * It fires `tocsin-open` with the entry that was clicked. Prevent that to open it yourself.
 */
export class TocsinBell extends TocsinElement {
  /** Gives the name of somebody who has answered a question. @type {((userId: string) => string) | undefined} */
  nameOf = Reflect.get(this, "nameOf");
  /** @type {typeof TABS[number]} */
  #tab = "inbox";
  /** The list of a tab other than the first. @type {import("../feed.js").Feed | undefined} */
  #filtered;
  #showsPreferences = false;
  /** The key of the entry whose tools were asked for. @type {string | undefined} */
  #toolsOf;
  /** The key of the entry that says why it came. @type {string | undefined} */
  #whyOf;
  /** By entry: the action that was pressed. @type {Map<string, string>} */
  #answering = new Map();
  #announcement = "";
  /** The newest entry that was marked seen, by its `order`. */
  #seenUpTo = "";
  /** @type {AbortSignal | undefined} */
  #using;
  /** It lasts while the panel is open. @type {AbortController | undefined} */
  #showing;

  constructor() {
    super(BELL_CSS);
  }

  get #panel() {
    return /** @type {HTMLElement} */ (this.root.querySelector(".panel"));
  }

  get #feed() {
    return this.#filtered ?? this.client?.feed;
  }

  /** @protected @param {import("../client.js").Tocsin} client @param {AbortSignal} signal */
  use(client, signal) {
    this.#using = signal;
    this.watch(client.feed, signal);
    signal.addEventListener("abort", () => {
      this.#panel?.matches(":popover-open") && this.#panel.hidePopover();
      this.#showing?.abort();
    });
    signal.addEventListener("abort", client.on("notification", ({ detail: { preview, quiet } }) => {
      if (quiet) return;
      this.#announcement = [preview?.title, preview?.body].filter(Boolean).join(": ");
      if (!matchMedia("(prefers-reduced-motion)").matches) this.root.querySelector(".bell svg")?.animate(SWING, 800);
      this.update();
    }));
  }

  /** If the row with the focus goes, the one that takes its place gets it. @protected */
  draw() {
    const focused = this.root.activeElement, place = this.#rows().findIndex((row) => row.contains(focused));
    super.draw();
    if (this.#showing && focused && !this.root.activeElement) {
      const rows = this.#rows(), row = rows[Math.min(place, rows.length - 1)];
      /** @type {HTMLElement} */ ((focused.isConnected && focused) || row?.querySelector(".open") || this.#panel).focus();
    }
    const feed = this.client?.feed, newest = feed?.state.entries[0]?.order ?? "";
    if (this.#showing && !document.hidden && feed?.state.unseen && newest !== this.#seenUpTo) {
      this.#seenUpTo = newest;
      feed.markSeen().catch(() => {}); // nobody asked for it, and the next opening tries again
    }
  }

  /** @protected @param {Words} words */
  view(words) {
    const state = this.client?.feed.state ?? EMPTY_FEED, counted = this.getAttribute("count");
    const count = counted === "unseen" || counted === "badge" ? state[counted] : state.unread;
    const shown = Math.min(count, MAX_COUNT).toLocaleString(words.locale) + (count > MAX_COUNT ? "+" : "");
    const label = count ? words.say("bell", { count }) : words.say("title");
    return [
      h("button.bell", { type: "button", part: "button", popovertarget: "panel", "aria-label": label, "aria-haspopup": "dialog", "aria-expanded": Boolean(this.#showing) },
        h("slot", { name: "icon" }, icon("bell")),
        count > 0 && h("span.count", { part: "count", "aria-hidden": true }, shown)),
      h("span.announcement", { role: "status" }, this.#announcement),
      h("div.panel", {
        id: "panel", part: "panel", popover: "auto", role: "dialog", tabindex: -1, "aria-labelledby": "heading",
        onbeforetoggle: (/** @type {ToggleEvent} */ { newState }) => (newState === "open" ? this.#onOpen() : this.#showing?.abort()),
        ontoggle: (/** @type {ToggleEvent} */ { newState }) => newState === "open" && this.#panel.focus({ preventScroll: true }),
        onkeydown: (/** @type {KeyboardEvent} */ event) => this.#onKey(event),
      }, this.#showing && (this.#showsPreferences ? this.#preferencesView(words) : this.#inboxView(words))),
    ];
  }

  /** @param {Words} words @param {import("./dom.js").Child} before @param {"title" | "preferences"} title @param {import("./dom.js").Child} [after] */
  #header(words, before, title, after) {
    return h("div.header", { part: "header" }, before, h("h2", { id: "heading" }, words.say(title)), after,
      iconButton("close", words.say("close"), { class: "close icon", popovertarget: "panel", popovertargetaction: "hide" }));
  }

  /** @param {Words} words */
  #preferencesView(words) {
    const back = iconButton("back", words.say("back"), { key: "turn", "data-turn": true, onclick: () => this.#turnTo(false) });
    return [
      this.#header(words, back, "preferences"),
      h("div.scroll", { key: "preferences" }, h("tocsin-preferences", { client: this.client, texts: this.texts, routes: this.getAttribute("routes") })),
    ];
  }

  /** @param {Words} words */
  #inboxView(words) {
    const status = this.client?.state.status, { unread } = this.client?.feed.state ?? EMPTY_FEED;
    const readAll = () => unread && this.attempt(words, () => this.client?.feed.markAllRead());
    return [
      this.#header(words, undefined, "title", [
        iconButton("readAll", words.say("markAllRead"), { key: "all", "aria-disabled": !unread, onclick: readAll }),
        iconButton("settings", words.say("preferences"), { key: "settings", "data-turn": true, onclick: () => this.#turnTo(true) }),
      ]),
      h("div.tabs", { role: "tablist", "aria-label": words.say("filter") }, TABS.map((tab) => h("button", {
        key: tab, id: tab, type: "button", role: "tab", "aria-selected": tab === this.#tab, "aria-controls": "list",
        tabindex: tab === this.#tab ? 0 : -1, onclick: () => this.#select(tab),
      }, words.say(tab), tab === "unread" && unread > 0 && h("span.pill", {}, unread.toLocaleString(words.locale))))),
      h("div.state", { role: "status" }, (status === "offline" || status === "signed-out") && words.say(status === "offline" ? "offline" : "signedOut")),
      h("div.scroll", { key: this.#tab, id: "list", role: "tabpanel", "aria-labelledby": this.#tab, onscroll: (/** @type {Event} */ event) => this.#onScroll(event) },
        status !== "signed-out" && this.#listView(words)),
      this.noticeView(words),
    ];
  }

  /** @param {Words} words */
  #listView(words) {
    const feed = this.#feed, { entries, isLoaded, isLoading, hasMore, error } = feed?.state ?? EMPTY_FEED;
    if (!isLoaded && error) {
      return h("div.empty", {}, h("p", {}, words.say("loadFailed")), h("button.button", { type: "button", onclick: () => feed?.refresh() }, words.say("retry")));
    }
    if (!isLoaded) return h("div.skeleton", { role: "img", "aria-label": words.say("loading") }, h("i"), h("i"), h("i"));
    if (!entries.length && !hasMore) {
      return h("div.empty", {}, h("span.kind", {}, icon(this.#tab === "archived" ? "archive" : this.#tab === "unread" ? "read" : "bell")),
        h("p.title", {}, words.say(EMPTY[this.#tab])), this.#tab === "inbox" && h("p", {}, words.say("emptyInboxHint")));
    }
    return [
      h("ul", { role: "list" }, entries.map((entry) => this.#row(entry, words))),
      hasMore && h("button.load.link", { type: "button", onclick: () => feed?.loadMore() }, words.say(isLoading ? "loading" : error ? "retry" : "loadMore")),
    ];
  }

  /** @param {Entry} entry @param {Words} words */
  #row(entry, words) {
    const { key, because } = entry, client = this.client;
    return entryView(entry, {
      words,
      nameOf: (userId) => (userId === client?.identity?.userId ? undefined : (this.nameOf?.(userId) ?? userId)),
      answering: this.#answering.get(key),
      showsTools: this.#toolsOf === key,
      toggleTools: () => {
        this.#toolsOf = this.#toolsOf === key ? undefined : key;
        this.update();
      },
      showsWhy: this.#whyOf === key,
      toggleWhy: () => {
        // The preferences have the categories' labels. They are loaded only once somebody asks.
        if (client && this.#showing && !this.#whyOf) this.watch(client.preferences, this.#showing.signal);
        this.#whyOf = this.#whyOf === key ? undefined : key;
        this.#toolsOf = undefined;
        this.update();
      },
      openPreferences: () => this.#turnTo(true),
      category: because.scope === "category" ? client?.preferences.state.categories.find(({ name }) => name === because.scope_id) : undefined,
      open: (event) => this.#open(entry, event, words),
      mark: (name) => {
        this.#toolsOf = undefined;
        this.attempt(words, () => client?.feed[name](key));
      },
      answer: (actionId) => this.attempt(words, () => this.#answer(entry, actionId, words)),
      mute: because && because.source !== "lock" && entry.kind !== "security" ? () => this.attempt(words, () => this.#mute(because, words)) : undefined,
    });
  }

  /** @param {Entry} entry @param {MouseEvent} event @param {Words} words */
  #open(entry, event, words) {
    if (event.button > 1) return;
    if (!entry.read) this.attempt(words, () => this.client?.feed.markRead(entry.key));
    if (event.button || event.ctrlKey || event.metaKey || event.shiftKey) return; // the link opens elsewhere
    const opening = new CustomEvent("tocsin-open", { detail: entry, bubbles: true, composed: true, cancelable: true });
    if (!this.dispatchEvent(opening)) event.preventDefault();
    if (opening.defaultPrevented || event.currentTarget instanceof HTMLAnchorElement) this.#panel.hidePopover();
  }

  /** @param {Entry} entry @param {string} actionId @param {Words} words */
  async #answer(entry, actionId, words) {
    this.#answering.set(entry.key, actionId);
    try {
      await this.client?.feed.answer(entry, actionId);
    } catch (error) {
      if (!(error instanceof TocsinError && error.status === 404)) throw error;
      this.tell({ text: words.say("tooLate"), isFault: true });
    } finally {
      this.#answering.delete(entry.key);
      this.update();
    }
  }

  /** @param {NonNullable<Entry["because"]>} because @param {Words} words */
  async #mute({ scope, scope_id }, words) {
    this.#toolsOf = undefined;
    const undo = await this.client?.preferences.mute(scope, scope_id);
    this.tell({ text: words.say("muted"), undo });
  }

  #onOpen() {
    if (!this.#using) return;
    const { signal } = (this.#showing = within(this.#using));
    this.#place();
    addEventListener("resize", () => this.#place(), { signal });
    addEventListener("scroll", () => this.#place(), { signal, capture: true, passive: true });
    // The panel may cover the page, so the focus must not wander on beneath it.
    document.addEventListener("focusin", (event) => event.composedPath().includes(this) || this.#panel.hidePopover(), { signal });
    signal.addEventListener("abort", () => {
      if (this.#panel.matches(":focus-within")) /** @type {HTMLElement} */ (this.root.querySelector(".bell")).focus();
      this.#showing = this.#toolsOf = this.#whyOf = undefined;
      this.#showsPreferences = false;
      this.#seenUpTo = "";
      this.#select("inbox");
      this.tell(undefined);
    });
    this.update();
  }

  /** Beside the bell, on the sides where there is more room. At phone width the styles ignore this. */
  #place() {
    const bell = this.getBoundingClientRect(), { clientWidth } = document.documentElement, { style } = this.#panel;
    const below = innerHeight - bell.bottom, isBelow = below >= bell.top, isLeft = bell.left + bell.right < clientWidth;
    /** @param {number} distance */
    const inside = (distance) => `clamp(${GAP_PX}px, ${distance}px, 100% - var(--width) - ${GAP_PX}px)`;
    style.setProperty("--room", `${(isBelow ? below : bell.top) - 2 * GAP_PX}px`);
    style.setProperty("--place", [
      isBelow ? `${bell.bottom + GAP_PX}px` : "auto",
      isLeft ? "auto" : inside(clientWidth - bell.right),
      isBelow ? "auto" : `${innerHeight - bell.top + GAP_PX}px`,
      isLeft ? inside(bell.left) : "auto",
    ].join(" "));
  }

  /** @param {typeof TABS[number]} tab */
  #select(tab) {
    this.#filtered?.close();
    this.#filtered = tab === "inbox" ? undefined : this.client?.openFeed({ [tab]: true });
    this.#filtered?.subscribe(() => this.update());
    this.#tab = tab;
    this.update();
  }

  /** @param {boolean} showsPreferences */
  #turnTo(showsPreferences) {
    this.#showsPreferences = showsPreferences;
    this.draw();
    /** @type {HTMLElement} */ (this.root.querySelector("[data-turn]")).focus();
  }

  #rows() {
    return [...this.root.querySelectorAll(".entry")];
  }

  /** @param {Event} event */
  #onScroll({ currentTarget }) {
    const { scrollHeight, scrollTop, clientHeight } = /** @type {Element} */ (currentTarget);
    if (scrollHeight - scrollTop - clientHeight < LOAD_AHEAD_PX && !this.#feed?.state.error) this.#feed?.loadMore();
  }

  /** The arrow keys move along the tabs, and up and down the list. @param {KeyboardEvent} event */
  #onKey(event) {
    if (this.#showsPreferences || event.altKey || event.ctrlKey || event.metaKey) return;
    const target = /** @type {HTMLElement} */ (event.target), rows = this.#rows();
    const along = { ArrowRight: 1, ArrowLeft: -1 }[event.key], place = rows.findIndex((row) => row.contains(target));
    const next = { ArrowDown: place + 1, ArrowUp: place - 1, Home: 0, End: rows.length - 1 }[event.key];
    if (along && target.role === "tab") {
      const step = getComputedStyle(this).direction === "rtl" ? -along : along;
      const tab = TABS[(TABS.indexOf(this.#tab) + step + TABS.length) % TABS.length];
      this.#select(tab);
      this.root.getElementById(tab)?.focus();
    } else if (next !== undefined) {
      /** @type {HTMLElement | undefined} */ (rows[next]?.querySelector(".open"))?.focus();
    } else return;
    event.preventDefault();
  }
}
