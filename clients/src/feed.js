import { backOff, sleep, Timer, within } from "./lifetime.js";
import { Store } from "./store.js";

// How long a mark is shown that the server has taken but not yet applied.
const UNAPPLIED_MS = 5000;

/** @typedef {import("./types.js").Entry} Entry */
/** @typedef {import("./types.js").Counts} Counts */
/** @typedef {{unread?: boolean, archived?: boolean, category?: string, pageSize?: number}} Filter */
/** @typedef {{state: "seen" | "read" | "unread" | "archived", keys?: string[], until?: string}} Mark */
/** @typedef {{request: import("./types.js").Request, views: Set<Feed>, marks: Set<Mark>, lastMark?: Promise<unknown>, signal: AbortSignal}} Shared */
/**
 * The counts are those of the whole feed, whatever the filter. `error` is that of the last load, if it failed.
 * @typedef {Counts & {entries: readonly Entry[], isLoaded: boolean, isLoading: boolean, hasMore: boolean, error?: Error}} FeedState
 */

/** @type {Counts} */
const NO_COUNTS = { unread: 0, unseen: 0, badge: 0, total_badge: undefined, as_of: 0 };
/** @type {FeedState} */
export const EMPTY_FEED = { ...NO_COUNTS, entries: [], isLoaded: false, isLoading: false, hasMore: false, error: undefined };

/** An open to-do or question stays listed, however it is marked. @param {Entry} entry */
export const isOpen = (entry) => entry.in_badge && (entry.kind === "todo" || Boolean(entry.actions && !entry.answer));

/**
 * A list of entries that keeps itself current. Its state is what the server last said, with the
 * marks that are under way laid over it. So a mark shows at once, and vanishes if it fails.
 * @extends {Store<FeedState>}
 */
export class Feed extends Store {
  /** @type {Map<string, Entry>} */
  #entries = new Map();
  #counts = NO_COUNTS;
  #isLoaded = false;
  /** While there are more pages: the next one's cursor, and the `order` of the last entry so far. @type {{cursor: string, order: string} | undefined} */
  #next;
  /** Changes since this `as_of` may be missing. @type {number | undefined} */
  #gapFrom;
  #failures = 0;
  /** Loads and frames take turns, so that a slow answer cannot undo a newer frame. @type {Promise<unknown>} */
  #turns = Promise.resolve();
  #life;
  #retry;
  #shared;
  #filter;

  /** @param {Shared} shared @param {Filter} filter */
  constructor(shared, filter) {
    const life = within(shared.signal);
    super(EMPTY_FEED, life.signal);
    this.#life = life;
    this.#retry = new Timer(life.signal);
    this.#shared = shared;
    this.#filter = filter;
    shared.views.add(this);
    life.signal.addEventListener("abort", () => shared.views.delete(this));
  }

  /** Fetches what has changed. That happens by itself after a reconnect or a failure. */
  refresh() {
    this.#gapFrom ??= this.#counts.as_of;
    return this.#inTurn(() => this.#catchUp());
  }

  /** Adds the next page, if there is one. A failure shows in the state's `error`. */
  loadMore() {
    const wanted = this.#next;
    return this.#inTurn(async () => {
      if (wanted && wanted === this.#next) this.#takePage(await this.#load({ ...this.#query(), cursor: wanted.cursor }));
    });
  }

  /** @param {...string} keys */
  markRead(...keys) {
    return this.#markKeys("read", keys);
  }

  /** It also brings an archived entry back. @param {...string} keys */
  markUnread(...keys) {
    return this.#markKeys("unread", keys);
  }

  /** @param {...string} keys */
  archive(...keys) {
    return this.#markKeys("archived", keys);
  }

  /** Reads the whole feed up to this list's newest entry, so that nothing is read which the person has not been shown. */
  markAllRead() {
    return this.#markAll("read");
  }

  /** The person has glanced at the feed, so `unseen` falls to zero. */
  markSeen() {
    return this.#markAll("seen");
  }

  /**
   * Presses one of an entry's actions. The first answer of anybody wins.
   * @param {Pick<Entry, "question_id" | "collapse_key" | "target_id">} entry Or a live notification.
   * @param {string} actionId
   * @returns {Promise<import("./types.js").Verdict | null>} Null if it is not decided yet. The entry's `answer` will tell.
   */
  async answer({ question_id, collapse_key, target_id }, actionId) {
    const subject = collapse_key ? { collapse_key } : { run_id: target_id };
    try {
      return await this.#shared.request("POST", "answers", { ...subject, question_id, action_id: actionId });
    } finally {
      await Promise.all([...this.#shared.views].map((view) => view.refresh()));
    }
  }

  close() {
    this.#life.abort();
  }

  /** @internal @param {import("./types.js").Frame} frame */
  receive(frame) {
    if (frame.type !== "feed.updated" && frame.type !== "feed.counted") return;
    this.#inTurn(async () => {
      if (!this.#isLoaded || frame.as_of < this.#counts.as_of) return;
      if (frame.type === "feed.counted") {
        const entry = this.#entries.get(frame.key);
        if (entry) this.#entries.set(frame.key, { ...entry, count: frame.count });
        return;
      }
      // No frame has an archived entry, so that list can only be fetched again.
      if (frame.refresh || (this.#filter.archived && frame.removed?.length)) this.#gapFrom ??= this.#counts.as_of;
      this.#takeChanges(frame);
      await this.#catchUp();
    });
  }

  /** @internal */
  clear() {
    this.set(EMPTY_FEED);
  }

  /** @param {() => Promise<void>} work @returns {Promise<void>} */
  #inTurn(work) {
    const done = this.#turns.then(async () => {
      try {
        if (!this.#life.signal.aborted) await work();
      } catch (error) {
        if (this.#life.signal.aborted) return;
        this.set({ error: /** @type {Error} */ (error) });
        if (this.#gapFrom !== undefined) this.#retry.set(backOff(this.#failures++), () => this.refresh());
      }
      this.#publish({ isLoading: false });
    });
    this.#turns = done;
    return done;
  }

  async #catchUp() {
    const since = this.#gapFrom;
    if (since === undefined) return;
    const { unread, archived, category } = this.#filter;
    const changes = this.#isLoaded && !archived ? await this.#load({ since, limit: this.#filter.pageSize }) : undefined;
    if (changes?.removed) {
      this.#takeChanges(changes);
    } else {
      const page = changes && !unread && !category ? changes : await this.#load(this.#query());
      this.#entries.clear();
      this.#takePage(page);
      this.#takeCounts(page);
      this.#isLoaded = true;
    }
    this.#gapFrom = undefined;
    this.#failures = 0;
  }

  #query() {
    const { unread, archived, category, pageSize } = this.#filter;
    return { unread, archived, category, limit: pageSize };
  }

  /** @param {Record<string, unknown>} query @returns {Promise<import("./types.js").FeedPage>} */
  async #load(query) {
    this.#publish({ isLoading: true });
    const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
    const page = await this.#shared.request("GET", `feed?${new URLSearchParams(given)}`);
    this.set({ error: undefined });
    return page;
  }

  /** @param {import("./types.js").FeedPage} page */
  #takePage({ entries, cursor }) {
    for (const entry of entries) this.#entries.set(entry.key, entry);
    this.#next = cursor ? { cursor, order: entries.at(-1)?.order ?? this.#next?.order ?? "" } : undefined;
  }

  /** @param {Counts & {entries?: Entry[] | null, removed?: string[] | null}} changes */
  #takeChanges(changes) {
    for (const key of changes.removed ?? []) this.#entries.delete(key);
    for (const entry of changes.entries ?? []) {
      // One from beyond the last page would leave a hole in the list.
      if (entry.order >= (this.#next?.order ?? "") && this.#fits(entry)) this.#entries.set(entry.key, entry);
      else this.#entries.delete(entry.key);
    }
    this.#takeCounts(changes);
  }

  /** @param {Counts} counts */
  #takeCounts({ unread, unseen, badge, total_badge, as_of }) {
    this.#counts = { unread, unseen, badge, total_badge, as_of };
  }

  /** @param {Entry} entry */
  #fits(entry) {
    const { unread, archived, category } = this.#filter;
    return !(unread && entry.read) && !archived === !entry.archived && (!category || category === entry.category);
  }

  /** @param {Partial<FeedState>} [also] */
  #publish(also) {
    if (this.#life.signal.aborted) return;
    let entries = [...this.#entries.values()].sort((a, b) => (a.order < b.order ? 1 : -1));
    let counts = this.#counts;
    for (const mark of this.#shared.marks) [entries, counts] = marked(entries, counts, mark);
    const hasMore = Boolean(this.#next);
    this.set({ ...counts, entries: entries.filter((entry) => this.#fits(entry)), hasMore, isLoaded: this.#isLoaded, ...also });
  }

  /** @param {Mark["state"]} state @param {string[]} keys */
  async #markKeys(state, keys) {
    if (keys.length) await this.#mark({ state, keys });
  }

  /** @param {Mark["state"]} state */
  async #markAll(state) {
    const times = this.state.entries.map((entry) => entry.time).sort((a, b) => Date.parse(b) - Date.parse(a));
    if (times.length) await this.#mark({ state, until: times[0] });
  }

  /** @param {Mark} mark */
  async #mark(mark) {
    const { request, views, marks, signal } = this.#shared;
    marks.add(mark);
    for (const view of views) view.#publish();
    // Marks are sent one after another, so that a slow one cannot undo a later one.
    const sent = Promise.allSettled([this.#shared.lastMark]).then(() => request("POST", "feed", mark));
    this.#shared.lastMark = sent;
    try {
      /** @type {Counts | null} */
      const applied = await sent;
      if (!applied) await sleep(UNAPPLIED_MS, signal);
      const behind = [...views].filter((view) => !applied || view.#counts.as_of < applied.as_of);
      await Promise.all([...views].map((view) => (behind.includes(view) ? view.refresh() : view.#turns)));
    } finally {
      marks.delete(mark);
      for (const view of views) view.#publish();
    }
  }
}

/**
 * What the server is expected to make of a mark. Where it has been applied already, nothing changes.
 * @param {Entry[]} entries
 * @param {Counts} counts
 * @param {Mark} mark
 * @returns {[Entry[], Counts]}
 */
function marked(entries, counts, { state, keys, until }) {
  /** @param {Entry} entry */
  const isMeant = (entry) => (keys ? keys.includes(entry.key) : Date.parse(entry.time) <= Date.parse(until ?? ""));
  /** @param {Entry[]} some */
  const unreadIn = (some) => some.filter((entry) => !entry.read).length;
  if (state === "seen") {
    return [entries, { ...counts, unseen: Math.min(counts.unseen, unreadIn(entries.filter((entry) => !isMeant(entry)))) }];
  }
  const after = entries.map((entry) => {
    if (!isMeant(entry)) return entry;
    const archived = state === "archived" ? !isOpen(entry) : state === "read" && Boolean(entry.archived);
    return { ...entry, read: state !== "unread", ...(archived !== Boolean(entry.archived) && { archived }) };
  });
  const unread = keys ? counts.unread + unreadIn(after) - unreadIn(entries) : unreadIn(after);
  return [after, { ...counts, unread, unseen: Math.min(counts.unseen, unread) }];
}
