// One row of the bell's list.

import { isOpen } from "../feed.js";
import { safeUrl } from "../links.js";
import { h } from "./dom.js";
import { icon, iconButton } from "./icons.js";

/** @type {Record<string, import("./icons.js").IconName>} */
const ICONS = {
  message: "message", dm: "message", mention: "mention", run_done: "done", run_failed: "failed",
  input_needed: "question", security: "shield", admin: "shield", todo: "todo",
};

/** @typedef {import("../types.js").Entry} Entry */
/**
 * @typedef {object} Row
 * @property {import("./texts.js").Words} words
 * @property {(userId: string) => string | undefined} nameOf Undefined for the person themselves.
 * @property {string | undefined} answering The action that was pressed, while its verdict is awaited.
 * @property {boolean} showsTools On a touch screen they wait behind a button.
 * @property {() => void} toggleTools
 * @property {(event: MouseEvent) => void} open
 * @property {(name: "markRead" | "markUnread" | "archive") => void} mark
 * @property {(actionId: string) => void} answer
 * @property {(() => void) | undefined} mute
 * @property {boolean} showsWhy
 * @property {() => void} toggleWhy
 * @property {() => void} openPreferences
 * @property {import("../types.js").Category | undefined} category Undefined until the preferences are loaded.
 */

/** @param {Entry} entry @param {Row} row */
export function entryView(entry, row) {
  const { words } = row, { title, subtitle, body, url, image } = entry.preview ?? {};
  const href = safeUrl(url), picture = safeUrl(image), heading = title || (body ? undefined : entry.text);
  const facts = [
    (entry.count ?? 0) > 1 && words.say("messages", { count: entry.count ?? 0 }),
    (entry.actor_count ?? 0) > 1 && words.say("actors", { count: entry.actor_count ?? 0 }),
  ];
  const content = [
    !entry.read && h("span.unseen-label", {}, `${words.say("unread")}: `),
    heading && h("span.title", { dir: "auto" }, heading),
    subtitle && h("span.subtitle", { dir: "auto" }, subtitle),
    body && h("span.body", { dir: "auto" }, body),
  ];
  const props = { key: entry.key, part: entry.read ? "entry" : "entry unread", "data-key": entry.key, "data-unread": !entry.read, "data-tools": row.showsTools };
  return h("li.entry", props,
    h("span.kind", { "data-kind": entry.kind }, icon(entry.actions ? "question" : (ICONS[entry.kind] ?? "bell"))),
    h("div.main", {},
      href ? h("a.open", { href, onclick: row.open, onauxclick: row.open }, content) : h("button.open", { type: "button", onclick: row.open }, content),
      h("p.facts", {},
        h("time", { datetime: entry.time, title: words.date(entry.time, { dateStyle: "full", timeStyle: "short" }) }, words.ago(entry.time)),
        facts.map((fact) => fact && [h("span", { "aria-hidden": true }, "·"), h("span", {}, fact)])),
      question(entry, row),
      row.showsWhy && why(entry, row)),
    picture?.startsWith("https:") && h("img", { src: picture, alt: "", loading: "lazy", referrerpolicy: "no-referrer" }),
    h("span.dot"),
    iconButton("more", words.say("options"), { class: "more icon", "aria-expanded": row.showsTools, onclick: row.toggleTools }),
    h("div.tools", {}, tools(entry, row)));
}

/** @param {Entry} entry @param {Row} row */
function tools(entry, { words, mark, mute, showsWhy, toggleWhy }) {
  if (entry.archived) return [iconButton("restore", words.say("restore"), { onclick: () => mark("markUnread") })];
  const toggle = entry.read ? "markUnread" : "markRead";
  return [
    iconButton(entry.read ? "unread" : "read", words.say(toggle), { key: "read", onclick: () => mark(toggle) }),
    !isOpen(entry) && iconButton("archive", words.say("archive"), { key: "archive", onclick: () => mark("archive") }),
    mute && iconButton("mute", words.say("mute"), { key: "mute", onclick: mute }),
    iconButton("info", words.say("why"), { key: "why", "aria-expanded": showsWhy, onclick: toggleWhy }),
  ];
}

/** The choice that lets the entry through, and the ways to change it. @param {Entry} entry @param {Row} row */
function why({ because }, { words, category, mute, openPreferences }) {
  const { scope, scope_id, source, level } = because;
  const isOff = level === "mute" || (source !== "lock" && category?.muted.value);
  const place = scope === "thread" || scope === "channel" || scope === "space" ? scope : undefined;
  /** @returns {keyof import("./texts.js").Texts} */
  const reason = () => {
    if (!place) return isOff ? "why.categoryMuted" : `why.${source === "channel" ? "workspace" : source}`;
    if (level !== "all") return isOff ? "why.muted" : "why.mentions";
    return source === "person" ? `why.${place}` : "why.messages";
  };
  return h("div.why", { role: "status", part: "why" },
    h("p", {}, words.say(reason(), { category: category?.label ?? scope_id })),
    mute && !isOff && h("button.link", { key: "mute", type: "button", onclick: mute }, words.say(place ? `mute.${place}` : "mute")),
    h("button.link", { key: "preferences", type: "button", onclick: openPreferences }, words.say("preferences")));
}

/** @param {Entry} entry @param {Row} row */
function question({ actions, answer }, { words, nameOf, answering, answer: press }) {
  if (answer) {
    const action = actions?.find(({ id }) => id === answer.action_id)?.label ?? answer.action_id;
    const name = answer.user_id && nameOf(answer.user_id);
    const text = words.say(name ? "answeredBy" : answer.user_id ? "answeredByYou" : "answered", { action, name: name ?? "" });
    return h("p.answer", {}, icon("read"), h("span", {}, text));
  }
  return actions && h("div.actions", {}, actions.map(({ id, label, destructive }, index) => h("button.button", {
    type: "button",
    part: "action",
    dir: "auto",
    "data-tone": destructive ? "danger" : index ? undefined : "primary",
    // Not `disabled`, which would drop the focus.
    "aria-disabled": answering !== undefined,
    "aria-busy": answering === id,
    onclick: () => answering === undefined && press(id),
  }, label ?? id)));
}
