import { TocsinElement } from "./base.js";
import { h } from "./dom.js";
import { icon, iconButton } from "./icons.js";
import { PREFERENCES_CSS } from "./styles.js";

const ROUTES = "feed desktop mobile email";
const DAYS = /** @type {const} */ (["mon", "tue", "wed", "thu", "fri", "sat", "sun"]);
const MINUTE_MS = 60_000, DAY_MS = 86_400_000;
const A_MONDAY = Date.UTC(2024, 0, 1);
const MORNING_HOUR = 8;
const MAX_RULES = 50;

/** @typedef {import("./texts.js").Words} Words */
/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("../types.js").QuietRule} QuietRule */
/** @typedef {import("../types.js").Settings} Settings */
/** @typedef {import("../preferences.js").Preferences} Preferences */
/** @typedef {typeof DAYS[number]} Day */
/** @typedef {{words: Words, save: (change: (preferences: Preferences) => Promise<unknown>) => void}} Form */

/** The person's choices. Each is saved as it is made. */
export class TocsinPreferences extends TocsinElement {
  constructor() {
    super(PREFERENCES_CSS);
  }

  /** @protected @param {import("../client.js").Tocsin} client @param {AbortSignal} signal */
  use(client, signal) {
    this.watch(client.preferences, signal);
    this.watch(client.system, signal);
  }

  /** @protected @param {Words} words */
  view(words) {
    const client = this.client, state = client?.preferences.state;
    if (client?.state.status === "signed-out") return h("div.empty", {}, words.say("signedOut"));
    if (!client || !state?.settings) {
      if (!state?.error) return h("div.skeleton", { role: "img", "aria-label": words.say("loading") }, h("i"), h("i"), h("i"));
      return h("div.empty", {}, h("p", {}, words.say("loadFailed")),
        h("button.button", { type: "button", onclick: () => client?.preferences.refresh() }, words.say("retry")));
    }
    /** @type {Form} */
    const form = { words, save: (change) => this.attempt(words, () => change(client.preferences)) };
    const routes = (this.getAttribute("routes") ?? ROUTES).split(/[\s,]+/).filter(Boolean);
    return [
      systemView(client.system, form),
      pauseView(state.settings, form),
      categoriesView(state.categories, state.settings, routes, form),
      mutesView(state, form),
      quietHoursView(state.quietHours, state.settings, form),
      routes.includes("email") && digestView(state.settings, form),
      this.noticeView(words),
    ];
  }
}

/** @param {string} name @param {...Child} content */
const section = (name, ...content) => h("div.section", { key: name, part: `section ${name}`, role: "group", "aria-labelledby": name }, ...content);

/** A title with its hint, and a control at the end of the line. @param {string} id @param {Child} title @param {Child} [hint] @param {Child} [control] */
const line = (id, title, hint, control) =>
  h("span.line", {}, h("span.label", {}, h("span.title", { id, dir: "auto" }, title), hint && h("span.hint", { id: `${id}-hint` }, hint)), control);

/** A line that is a switch. @param {string} id @param {string} title @param {Child} hint @param {boolean} checked @param {(isOn: boolean) => void} change */
const toggle = (id, title, hint, checked, change, disabled = false) => h("label", {}, line(id, title, hint, h("input.switch", {
  type: "checkbox", role: "switch", "aria-label": title, "aria-describedby": `${id}-hint`, checked, disabled, onchange: () => change(!checked),
})));

/** @param {Child} text @param {boolean} checked @param {(isOn: boolean) => void} change @param {Record<string, unknown>} [props] */
const chip = (text, checked, change, props) =>
  h("label.chip", {}, h("input", { type: "checkbox", checked, onchange: () => change(!checked), ...props }), h("span", {}, text));

/** @param {string} label @param {string} value @param {(time: string) => void} change */
const timeField = (label, value, change) => h("label.field", { key: label }, h("span", {}, label), h("input", {
  type: "time", value: value === "24:00" ? "00:00" : value, required: true,
  onchange: (/** @type {{target: HTMLInputElement}} */ { target }) => target.value && change(target.value),
}));

/** The last day cannot be taken away. @param {readonly Day[]} days @param {Words} words @param {(days: Day[]) => void} change */
function daysField(days, words, change) {
  return h("div.days.chips", { role: "group", "aria-label": words.say("days") }, DAYS.map((day, index) => {
    /** @param {"short" | "long"} weekday */
    const name = (weekday) => words.date(A_MONDAY + index * DAY_MS, { weekday, timeZone: "UTC" });
    const isOn = days.includes(day), toggled = DAYS.filter((each) => (each === day ? !isOn : days.includes(each)));
    return chip(name("short"), isOn, () => change(toggled), { "aria-label": name("long"), disabled: !toggled.length });
  }));
}

/** @param {import("../system.js").SystemNotifications} system @param {Form} form */
function systemView(system, { words, save }) {
  const { status, hasPush } = system.state;
  if (status === "unavailable") return undefined;
  const hint = words.say(status === "blocked" ? "systemBlocked" : status === "off" ? "systemOff" : hasPush ? "systemPush" : "systemOn");
  /** @param {boolean} isOn */
  const change = (isOn) => save(() => (isOn ? system.enable() : system.disable()));
  return section("system", toggle("system", words.say("system"), hint, status === "on", change, status === "blocked"));
}

/** @param {Settings} settings @param {Form} form */
function pauseView({ paused_until }, { words, save }) {
  /** @param {keyof import("./texts.js").Texts} name @param {() => Date | null} until */
  const button = (name, until) => h("button.button", { type: "button", onclick: () => save((p) => p.pause(until())) }, words.say(name));
  const left = paused_until ? Date.parse(paused_until) - Date.now() : 0;
  const time = left > 0 && words.date(paused_until ?? "", left > 6 * DAY_MS ? { dateStyle: "medium" } : { weekday: "short", hour: "numeric", minute: "2-digit" });
  /** @param {number} minutes */
  const after = (minutes) => () => new Date(Date.now() + minutes * MINUTE_MS);
  const tomorrow = () => new Date(new Date().setHours(24 + MORNING_HOUR, 0, 0, 0));
  return section("pause",
    line("pause", time ? words.say("pausedUntil", { time }) : words.say("pause"), words.say("pauseHint")),
    h("div.chips", {}, time
      ? button("resume", () => null)
      : [button("pauseHalfHour", after(30)), button("pauseHour", after(60)), button("pauseTomorrow", tomorrow)]));
}

/** @param {import("../types.js").Category[]} categories @param {Settings} settings @param {string[]} routes @param {Form} form */
function categoriesView(categories, settings, routes, { words, save }) {
  /** @param {string} route @param {boolean} isOn @param {(isOn: boolean) => void} change @param {boolean} [disabled] */
  const routeChip = (route, isOn, change, disabled) =>
    chip([icon(isOn ? "read" : "close"), words.say(/** @type {"route.feed"} */ (`route.${route}`))], isOn, change, { disabled });
  /** @param {string} id @param {Child} head @param {Child} chips */
  const row = (id, head, chips) => h("div.category", { key: id, part: "category", role: "group", "aria-labelledby": id }, head, h("div.chips", {}, chips));

  const rows = categories.map(({ name, label, description, locked, muted, routes: levels }, index) => {
    const id = `category-${index}`, isMuted = muted.value;
    const hint = [description && h("span", { dir: "auto" }, description), locked && h("span.locked", {}, icon("lock"), words.say("locked"))];
    /** @param {boolean} isOn */
    const turn = (isOn) => save((p) => p.setPreference({ scope: "category", scope_id: name, level: isOn ? "all" : "mute" }));
    return row(id, toggle(id, label, hint, !isMuted, turn, locked), routes.map((route) => {
      // At "mentions", only plain messages are kept back.
      const level = levels[route]?.value, isOn = level === "all" || (level === "mentions" && name !== "message");
      return level && routeChip(route, isOn && !isMuted, (on) => save((p) => p.setCategoryRoute(name, route, on ? "all" : "mute")), locked || isMuted);
    }));
  });
  const defaults = routes.filter((route) => route !== "feed").map((route) =>
    routeChip(route, settings.routes[route] !== "mute", (isOn) => save((p) => p.setRoute(route, isOn ? undefined : "mute"))));
  return section("categories", h("p.heading", { id: "categories" }, words.say("categories")),
    row("everything", line("everything", words.say("everything")), defaults), rows);
}

/** So that what was turned off from the list can be turned on again. @param {import("../preferences.js").Choices} choices @param {Form} form */
function mutesView({ preferences }, { words, save }) {
  const mutes = preferences.filter(({ scope, level }) => level === "mute" && scope !== "category");
  return mutes.length > 0 && section("mutes", h("p.heading", { id: "mutes" }, words.say("mutes")), mutes.map(({ scope, scope_id }, index) => {
    const unmute = () => save((p) => p.setPreference({ scope: /** @type {"channel"} */ (scope), scope_id, deleted: true }));
    const id = `mute-${index}`;
    return line(id, scope_id, undefined, h("button.button", { type: "button", "aria-describedby": id, onclick: unmute }, words.say("unmute")));
  }));
}

/** @param {QuietRule[]} rules @param {Settings} settings @param {Form} form */
function quietHoursView(rules, settings, { words, save }) {
  /** @param {QuietRule[]} changed */
  const set = (changed) => save((p) => p.setQuietHours(changed));
  /** @type {QuietRule} */
  const night = { start: "22:00", end: "07:00", days: [...DAYS], mode: "passive", time_zone: Intl.DateTimeFormat().resolvedOptions().timeZone };
  const isOn = rules.some((rule) => rule.enabled !== false);
  /** @param {boolean} enabled */
  const turn = (enabled) => set(rules.length ? rules.map((rule) => ({ ...rule, enabled })) : [night]);

  const views = rules.map((rule, index) => {
    /** @param {Partial<QuietRule>} change */
    const edit = (change) => set(rules.with(index, { ...rule, ...change }));
    const zone = rule.time_zone ?? settings.time_zone;
    return rule.enabled !== false && h("div.rule", { role: "group", "aria-label": `${rule.start} – ${rule.end}` },
      h("div.fields", {},
        timeField(words.say("from"), rule.start, (start) => edit({ start })),
        timeField(words.say("to"), rule.end, (end) => edit({ end })),
        h("label.field", {}, h("span", {}, words.say("quietMode")),
          h("select", { value: rule.mode, onchange: (/** @type {{target: HTMLSelectElement}} */ { target }) => edit({ mode: target.value }) },
            h("option", { key: "passive", value: "passive" }, words.say("quietPassive")), h("option", { key: "hold", value: "hold" }, words.say("quietHold")))),
        rules.length > 1 && iconButton("close", words.say("removeRule"), { onclick: () => set(rules.toSpliced(index, 1)) })),
      daysField(rule.days, words, (days) => edit({ days })),
      zone !== night.time_zone && h("span.hint", {}, zone));
  });
  return section("quiet", toggle("quiet", words.say("quietHours"), words.say("quietHoursHint"), isOn, turn), views,
    isOn && rules.length < MAX_RULES && h("button.link", { type: "button", onclick: () => set([...rules, night]) }, words.say("addRule")));
}

/** @param {Settings} settings @param {Form} form */
function digestView({ mail_schedule, time_zone }, { words, save }) {
  const schedule = mail_schedule?.at && { at: mail_schedule.at, days: mail_schedule.days };
  /** @param {{at: string, days?: Day[] | null} | "none"} changed */
  const set = (changed) => save((p) => p.setSettings({ mail_schedule: changed }));
  return section("digest",
    toggle("digest", words.say("digest"), words.say("digestHint"), Boolean(schedule), (isOn) => set(isOn ? { at: `0${MORNING_HOUR}:00` } : "none")),
    schedule && h("div.rule", {},
      h("div.fields", {}, timeField(words.say("at"), schedule.at, (at) => set({ ...schedule, at })), h("span.hint", {}, time_zone)),
      daysField(schedule.days ?? DAYS, words, (days) => set({ ...schedule, days }))));
}
