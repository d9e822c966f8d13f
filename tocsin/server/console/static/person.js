// What is held about a person, or where else to look for them.

import { addressWith } from "./address.js";
import { counted, h, link, number, pill } from "./dom.js";
import { clock } from "./time.js";

const OPEN_ROWS = 10;
// On a phone this comes before the timeline, so most of it starts folded.
const isWide = () => matchMedia("(min-width: 901px)").matches;

function group(title, rows, isOpen = isWide()) {
  if (!rows.length) return null;
  const list = (some) => h("ul.facts", some.map(([name, ...rest]) => h("li", h("span", name), h("span", rest))));
  const more = rows.slice(OPEN_ROWS);
  const element = h("details.group",
    h("summary", title, h("small", ` ${number(rows.length)}`)),
    list(rows.slice(0, OPEN_ROWS)),
    more.length > 0 && h("details.more", h("summary", `${number(more.length)} more`), list(more)));
  return Object.assign(element, { open: isOpen });
}

// A mute is the likeliest answer, so it comes first, and a default last.
function mutesFirst(rows) {
  const isMute = (each) => each.muted_until || [each.level, ...Object.values(each.routes ?? {})].includes("mute");
  const rank = (each) => (isMute(each) ? 0 : each.level_from === "default" ? 2 : 1);
  return rows.toSorted((a, b) => rank(a) - rank(b));
}

const level = (name) => pill(name, { all: "good", mute: "skip" }[name]);

function device(each) {
  const tokens = each.registrations.map((token) =>
    token.disabled ? pill(`${token.provider}: ${token.disabled}`, "bad") : pill(token.provider));
  const focus = each.focus?.length ? ` in ${each.focus.join(", ")}` : "";
  return [
    each.device_id, tokens,
    each.state !== "active" && pill(each.state, "wait"),
    each.connected && pill(each.idle ? "idle" : `connected${focus}`, "good"),
  ];
}

const SOURCES = { person: "by them", workspace: "by the workspace", lock: "locked" };
const by = (source) => (SOURCES[source] ? ` (${SOURCES[source]})` : "");

// Only what differs from the settings' defaults.
function category(each) {
  const routes = Object.entries(each.routes).filter(([, choice]) => SOURCES[choice.source]);
  return [
    each.name,
    each.locked && pill("locked"),
    each.muted.value
      ? pill(`muted${each.muted_until ? ` until ${clock(each.muted_until)}` : ""}${by(each.muted.source)}`, "skip")
      : pill("on", "good"),
    each.breaks_through.value && pill(`breaks through${by(each.breaks_through.source)}`, "accent"),
    each.digest && pill("in the digest"),
    routes.map(([route, { value, source }]) => pill(`${route}: ${value}${by(source)}`, value === "mute" ? "skip" : "plain")),
  ];
}

function entry(each) {
  const name = [each.category, each.thread_id ?? each.collapse_key ?? each.target_id].filter(Boolean).join(", ");
  const about = { since: "", until: "", only: "", channel: "", category: "", page: "", message: "", todo: "", nid: "" };
  const { scope, scope_id, source } = each.because;
  return [
    [
      each.event_id ? link(addressWith({ ...about, event: each.event_id }), name) : name,
      h("div.muted", `${clock(each.time)}, through the ${scope} ${scope_id}${by(source)}`),
    ],
    each.actor_count > 1 && pill(counted(each.actor_count, "actor")),
    each.answer ? pill(`${each.answer.user_id ?? "somebody"} answered ${each.answer.action_id}`) : each.actions && pill("awaits an answer", "wait"),
    !each.read && pill("unread", "accent"),
  ];
}

function digest({ mail_schedule: { at, days, source }, time_zone }) {
  return h("p.muted", `Mail digest at ${at} ${time_zone}, ${days.length < 7 ? days.join(" ") : "daily"}${by(source)}`);
}

export function person(view) {
  const rule = (each) => [
    `${each.start} to ${each.end} ${each.time_zone ?? view.time_zone}`,
    each.days.length < 7 && h("small", each.days.join(" ")), pill(each.mode),
    each.enabled === false && pill("off", "skip"),
  ];
  return [
    h("h3", view.user_id, pill(`badge ${view.badge}`, "accent"),
      view.workspaces && pill(`${view.total_badge} in ${view.workspaces.join(", ") || "no workspace"}`), !view.reachable && pill("not notified at all", "bad")),
    h("p.muted", `Workspace ${view.workspace}. Default level ${view.default_level}, time zone ${view.time_zone}`, view.locale && `, locale ${view.locale}`),
    view.paused_until && h("p", pill(`paused until ${clock(view.paused_until)}`, "skip")),
    view.ignore_mention_all && h("p.muted", "Ignores mentions of everybody."),
    view.mail_schedule && digest(view),
    group("Devices", view.devices.map(device), true) ?? h("p.muted", "No devices."),
    group("In the badge", [
      ...view.unread.map((each) => [each.thread_id, each.mentioned && pill("mention", "accent"), `${number(each.count)} unread`]),
      ...view.todos.map((name) => [name, "to-do"]),
    ]),
    group("Levels", mutesFirst(view.channels).map((each) =>
      [each.channel_id, h("small", each.level_from), level(each.level)])),
    group("Routes", Object.entries(view.routes ?? {}).map(([route, name]) => [route, level(name)])),
    group("Preferences", mutesFirst(view.preferences).map((each) => [
      `${each.scope} ${each.scope_id}`, each.level && level(each.level),
      each.muted_until && pill(`muted until ${clock(each.muted_until)}`, "skip"),
      Object.entries(each.routes ?? {}).map(([route, name]) => pill(`${route}: ${name}`)),
      typeof each.breaks_through === "boolean" && pill(each.breaks_through ? "breaks through" : "does not break through"),
    ])),
    group("Categories", (view.categories ?? []).toSorted((a, b) => b.muted.value - a.muted.value).map(category), false),
    view.feed && group(`Feed${view.feed.cursor ? ", first page" : ""} (${number(view.feed.unread)} unread)`, view.feed.entries.map(entry)),
    group("Quiet hours", view.quiet_hours.map(rule)),
    group("Planned", (view.planned ?? []).map((each) =>
      [each.category ?? each.event_id, h("small", each.collapse_key ?? ""), pill(clock(each.not_before), "wait")])),
    group("Waiting", view.deliveries.map((each) =>
      [`${each.kind} to ${each.device_id ?? "live"}`, h("small", clock(each.due)), pill(each.state, "wait")])),
  ];
}

const links = (pairs, label) => h("ul.links", pairs.map(([workspace, user]) =>
  h("li", link(addressWith({ workspace, user }), label(workspace, user)))));

export function homes(user, { workspaces, total }) {
  return total > 0 && [
    h("h4.verbatim", `${user} is in ${counted(total, "workspace")}`, total > workspaces.length && `. These are the first ${workspaces.length}`),
    links(workspaces.map((name) => [name, user]), (name) => name),
  ];
}

export function unknown({ workspace, user_id }, suggestions, elsewhere) {
  const [title, text] = suggestions?.has_workspace === false
    ? ["Unknown workspace", `There is no workspace "${workspace}".`]
    : ["Unknown person", `Nothing is held for "${user_id}" in "${workspace}": mistyped, erased, or not yet given access.`];
  const { near = [], workspaces = [], has_more_workspaces } = suggestions ?? {};
  return [
    h("h3", title), h("p.verbatim", text),
    near.length > 0 && [h("h4", "Did you mean"), links(near, (name, user) => `${user} in ${name}`)],
    elsewhere?.total ? homes(user_id, elsewhere) : workspaces.length > 0 && [
      h("h4", has_more_workspaces ? "Some of the workspaces" : "Workspaces"),
      links(workspaces.map((name) => [name, user_id]), (name) => name),
    ],
  ];
}
