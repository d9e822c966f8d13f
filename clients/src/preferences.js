import { backOff, Timer, within } from "./lifetime.js";
import { Store } from "./store.js";

// A write shows in reads a moment later. A frame says when, unless it changed nothing.
const APPLIED_WITHIN_MS = 2000;
const LONG_AGO = "2000-01-01T00:00:00Z";

/** @typedef {"preferences" | "quiet-hours" | "settings"} Part */
/** @typedef {import("./types.js").Level} Level */
/** @typedef {import("./types.js").QuietRule} QuietRule */
/** @typedef {import("./types.js").PreferenceChange} PreferenceChange */
/**
 * @typedef {object} Choices
 * @property {import("./types.js").Category[]} categories What applies to each category, and who chose it.
 * @property {import("./types.js").Levels["preferences"]} preferences The person's own levels and mutes.
 * @property {import("./types.js").Levels["channels"]} channels
 * @property {QuietRule[]} quietHours
 * @property {import("./types.js").Settings | undefined} settings Undefined until it is loaded.
 */
/** @typedef {Choices & {error?: Error}} PreferencesState */
/** @typedef {(choices: Choices) => Partial<Choices>} Expectation */

/** @type {PreferencesState} */
export const EMPTY_PREFERENCES = { categories: [], preferences: [], channels: [], quietHours: [], settings: undefined, error: undefined };

/**
 * The person's choices. A change shows at once, and vanishes if it fails.
 * @extends {Store<PreferencesState>}
 */
export class Preferences extends Store {
  /** @type {Choices} */
  #stored = EMPTY_PREFERENCES;
  /** @type {Set<Expectation>} */
  #expected = new Set();
  /** @type {Set<Part>} */
  #stale = new Set(["preferences", "quiet-hours", "settings"]);
  #isWanted = false;
  #failures = 0;
  /** Reads and writes take turns, since a write of a whole map builds on the last read. @type {Promise<unknown>} */
  #turns = Promise.resolve();
  /** @type {((part?: Part) => void) | undefined} */
  #onChanged;
  #retry;
  #request;
  #signal;

  /** @param {import("./types.js").Request} request @param {AbortSignal} signal */
  constructor(request, signal) {
    super(EMPTY_PREFERENCES, signal);
    this.#request = request;
    this.#signal = signal;
    this.#retry = new Timer(signal);
  }

  /** @param {(state: PreferencesState) => void} listener */
  subscribe(listener) {
    this.#isWanted = true;
    this.#loadSoon();
    return super.subscribe(listener);
  }

  /** Fetches them again. That happens by itself after a change elsewhere, a reconnect or a failure. @param {Part} [part] */
  refresh(part) {
    // What applies to a category also follows from the settings.
    for (const each of part ? [part] : /** @type {Part[]} */ (["quiet-hours", "settings"])) this.#stale.add(each);
    if (part !== "quiet-hours") this.#stale.add("preferences");
    this.#onChanged?.(part);
    if (this.#isWanted) this.#loadSoon();
  }

  /** Changes or deletes the preference for a thread, channel, space, category or author. @param {PreferenceChange} change */
  setPreference(change) {
    const { scope, scope_id, level, deleted, breaks_through } = change;
    return this.#write("POST", "preferences", () => change, (choices) => ({
      preferences: withPreference(choices, change),
      categories: withCategory(choices, scope === "category" && !deleted ? String(scope_id) : undefined, (category) => ({
        muted: level ? { value: level === "mute", source: "person" } : category.muted,
        breaks_through: typeof breaks_through === "boolean" ? { value: breaks_through, source: "person" } : category.breaks_through,
      })),
    }));
  }

  /**
   * Mutes a thread, channel, space, category or author.
   * @param {PreferenceChange["scope"]} scope
   * @param {string} scope_id
   * @returns {Promise<() => Promise<void>>} A function that brings the earlier level back.
   */
  async mute(scope, scope_id) {
    await this.#inTurn(() => this.#load());
    const own = this.#stored.preferences.find((each) => each.scope === scope && each.scope_id === scope_id);
    await this.setPreference({ scope, scope_id, level: "mute" });
    return () => this.setPreference(own ? { scope, scope_id, level: own.level ?? "all" } : { scope, scope_id, deleted: true });
  }

  /**
   * Sets a category's level on one route, and keeps the other routes.
   * @param {string} name
   * @param {string} route
   * @param {Level} level
   */
  setCategoryRoute(name, route, level) {
    /** @param {Choices} choices @returns {PreferenceChange} */
    const change = ({ preferences }) => {
      const own = preferences.find((each) => each.scope === "category" && each.scope_id === name);
      return { scope: "category", scope_id: name, routes: { ...own?.routes, [route]: level } };
    };
    return this.#write("POST", "preferences", change, (choices) => ({
      preferences: withPreference(choices, change(choices)),
      categories: withCategory(choices, name, ({ routes }) => ({ routes: { ...routes, [route]: { value: level, source: "person" } } })),
    }));
  }

  /** Sets one route's level for everything, or without a level goes back to the default. @param {string} route @param {Level} [level] */
  setRoute(route, level) {
    return this.#setSettings(({ settings }) => {
      const { [route]: _, ...others } = settings?.routes ?? {};
      return { routes: level ? { ...others, [route]: level } : others };
    });
  }

  /** @param {import("./types.js").SettingsChange} change */
  setSettings(change) {
    return this.#setSettings(() => change);
  }

  /** Null ends the pause. @param {Date | null} until */
  pause(until) {
    return this.setSettings({ paused_until: until?.toISOString() ?? LONG_AGO });
  }

  /** Replaces all rules. @param {QuietRule[]} rules */
  setQuietHours(rules) {
    return this.#write("PUT", "quiet-hours", () => ({ rules }), () => ({ quietHours: rules }));
  }

  /** @internal */
  clear() {
    this.set(EMPTY_PREFERENCES);
  }

  /** @param {(choices: Choices) => import("./types.js").SettingsChange} change */
  #setSettings(change) {
    return this.#write("PATCH", "settings", change, (choices) => ({
      settings: choices.settings && /** @type {import("./types.js").Settings} */ ({ ...choices.settings, ...change(choices) }),
    }));
  }

  /**
   * @param {string} method
   * @param {Part} part
   * @param {(choices: Choices) => object} body
   * @param {Expectation} expectation
   */
  async #write(method, part, body, expectation) {
    this.#isWanted = true;
    this.#expected.add(expectation);
    this.#publish();
    await this.#inTurn(async () => {
      const waiting = within(this.#signal);
      const applied = new Promise((resolve) => waiting.signal.addEventListener("abort", resolve));
      try {
        await this.#load();
        this.#onChanged = (changed) => changed === part && waiting.abort();
        await this.#request(method, part, body(this.#stored));
        this.#stored = { ...this.#stored, ...expectation(this.#stored) };
        new Timer(waiting.signal).set(APPLIED_WITHIN_MS, () => waiting.abort());
        await applied;
        this.refresh(part);
      } finally {
        waiting.abort();
        this.#expected.delete(expectation);
        this.#publish();
      }
    });
  }

  /** @param {() => Promise<void>} work */
  #inTurn(work) {
    const done = this.#turns.then(work);
    this.#turns = done.catch(() => {});
    return done;
  }

  #loadSoon() {
    this.#inTurn(() => this.#load()).catch((error) => {
      if (this.#signal.aborted) return;
      this.set({ error });
      this.#retry.set(backOff(this.#failures++), () => this.#loadSoon());
    });
  }

  async #load() {
    const parts = [...this.#stale];
    this.#stale.clear();
    try {
      const answers = await Promise.all(parts.map((part) => this.#request("GET", part)));
      for (const [index, answer] of answers.entries()) {
        const named = { preferences: { categories: [], ...answer }, "quiet-hours": { quietHours: answer.rules }, settings: { settings: answer } };
        this.#stored = { ...this.#stored, ...named[parts[index]] };
      }
    } catch (error) {
      for (const part of parts) this.#stale.add(part);
      throw error;
    }
    this.#failures = 0;
    this.#publish();
  }

  #publish() {
    let choices = this.#stored;
    for (const expectation of this.#expected) choices = { ...choices, ...expectation(choices) };
    if (!this.#signal.aborted) this.set({ ...choices, error: undefined });
  }
}

/** @param {Choices} choices @param {PreferenceChange} change @returns {Choices["preferences"]} */
function withPreference({ preferences }, { deleted, ...change }) {
  const own = preferences.find((each) => each.scope === change.scope && each.scope_id === String(change.scope_id));
  const others = preferences.filter((each) => each !== own);
  return deleted ? others : [...others, /** @type {Choices["preferences"][number]} */ ({ ...own, ...change })];
}

/**
 * @param {Choices} choices
 * @param {string | undefined} name
 * @param {(category: import("./types.js").Category) => Partial<import("./types.js").Category>} change
 */
function withCategory({ categories }, name, change) {
  return categories.map((each) => (each.name === name && !each.locked ? { ...each, ...change(each) } : each));
}
