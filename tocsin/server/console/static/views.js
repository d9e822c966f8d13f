import { clock, counted, h, keyed, number, pill, table } from "./dom.js";

const TONES = {
  sent: "good", skipped: "skip", failed: "bad",
  collected: "wait", deferred: "wait", retrying: "wait", pending: "wait",
};
const toneOf = (outcome) => TONES[outcome] ?? "plain";
const OPEN_ROWS = 10;
// An event's own time is shown if it is this far from the log's.
const CLOCKS_APART_MS = 2000;

export function stages({ stages: all }) {
  const state = (stage) => [
    pill(`${stage.running} of ${stage.partitions}`, stage.running === stage.partitions ? "good" : "bad"),
    stage.unowned.length > 0 && h("div.muted", `no owner: ${stage.unowned.join(", ")}`),
    stage.unsettled.map((each) => h("div.muted",
      `${each.partition}: ${each.state} `,
      each.fault ?? (each.state === "loading" && `${Math.round(100 * (each.loaded ?? 1))}%`))),
  ];
  return table(
    ["Stage", "Partitions running", "Lag (offsets)", "Pending deliveries"],
    all.map((stage) => [
      stage.stage, state(stage), stage.lag === null ? "unknown" : number(stage.lag),
      stage.stage === "router" ? "–" : number(stage.pending),
    ]),
    "In tocsin dev the stages have no partitions, and no lag.",
  );
}

export function providers({ providers: all }) {
  return table(
    ["Provider", "App, environment", "State", "Last accepted"],
    all.map((each) => [
      each.provider,
      [each.app_id, each.environment].filter(Boolean).join(", ") || "–",
      each.paused_since
        ? [pill(`paused since ${clock(each.paused_since)}`, "bad"), h("div.muted", each.detail)]
        : pill("ready", "good"),
      each.last_accepted ? clock(each.last_accepted) : "–",
    ]),
    "No provider has been used since the workers started.",
  );
}

export function deadLetters({ newest, total, has_more }) {
  if (!newest.length && !has_more) return h("p.empty", "No dead letters.");
  const letter = (each) => keyed(each.id, h("li",
    h("p", h("code", each.field), " ", each.cause, each.count > 1 && ` (one letter for ${number(each.count)} events)`),
    h("p.muted", [
      `ID ${each.id}`, clock(each.time), each.type, [each.workspace, each.event_id].filter(Boolean).join(" / "),
      `${each.topic}, partition ${each.partition}, offset ${each.offset}`,
    ].filter(Boolean).join(" · "))));
  const list = h("ol.scroll.letters", newest.map(letter));
  list.tabIndex = 0;
  const isCut = has_more || newest.length < total;
  return [
    h("p.muted", `${has_more ? "At least " : ""}${number(total)} in all.`,
      isCut && [` These are the newest ${newest.length}; `, h("code", "tocsin dead-letters list"), " has the rest."]),
    list,
  ];
}

const step = (each) =>
  h("li", h("time", clock(each.time)), pill(each.outcome, toneOf(each.outcome)), h("span", each.text));

function details(story, isOpen) {
  if (!story.deliveries.length && story.steps.length < 2) return null;
  const routes = story.deliveries.map((each) => [
    h("h4", each.device_id ? `${each.device_id} (${each.route})` : "live", h("small", ` nid ${each.nid}`)),
    h("ul.steps", each.steps.map(step)),
  ]);
  const attempts = story.deliveries.reduce((total, each) => total + each.attempts, 0);
  const failed = story.deliveries.filter((each) => each.outcome === "failed").length;
  const summary = h("summary", counted(attempts, "attempt"), failed > 0 && `, ${failed} failed`);
  const element = h("details", summary, h("ul.steps", story.steps.map(step)), routes);
  element.open = isOpen;
  return element;
}

export function timeline(answer) {
  const isTimeline = !answer.cause;
  const stories = (isTimeline ? [...answer.stories].reverse() : answer.stories).map((story) => {
    const { id, time: dated } = story.event;
    const isApart = dated && Math.abs(new Date(dated) - new Date(story.time)) >= CLOCKS_APART_MS;
    const name = h("small.source", `event ${id}`, story.basis === "replayed" && ", replayed");
    const source = [Object.assign(name, { title: id }), isApart && h("small.source", `dated ${clock(dated)}`)];
    const time = h("time", clock(story.time));
    if (!story.verdict) return h("li.change", time, h("div", story.cause.text, source));
    const tone = toneOf(story.outcome), isSummary = answer.summary === `${story.verdict} ${story.cause.text}`;
    return h(`li.${tone}`, time, h("div",
      h("h3", story.title, source),
      !isSummary && h("p", h(`b.${tone}`, story.verdict), " ", story.cause.text),
      details(story, !isTimeline)));
  });
  return [
    h(`p.summary.${toneOf(answer.outcome)}`, answer.summary),
    answer.notes.map((note) => h("p.muted", note)),
    h("ol.timeline", stories),
    stories.length > 0 && h("p.muted.clocks", "A row stands at the time when Kafka took its event. ",
      "\"By event … at\" gives the time with which that event's sender dated it. Both are in UTC."),
  ];
}

function group(title, rows) {
  if (!rows.length) return null;
  const list = (some) => h("ul.facts", some.map(([name, ...rest]) => h("li", h("span", name), h("span", rest))));
  const more = rows.slice(OPEN_ROWS);
  return [
    h("h4", title, h("small", ` ${number(rows.length)}`)),
    list(rows.slice(0, OPEN_ROWS)),
    more.length > 0 && h("details", h("summary", `${number(more.length)} more`), list(more)),
  ];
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

export function person(view) {
  const rule = (each) => [
    `${each.start} to ${each.end} ${each.time_zone ?? view.time_zone}`,
    each.days.length < 7 && h("small", each.days.join(" ")), pill(each.mode),
    each.enabled === false && pill("off", "skip"),
  ];
  return [
    h("h3", view.user_id, pill(`badge ${view.badge}`, "accent"),
      view.workspaces && pill(`${view.total_badge} in ${view.workspaces.join(", ") || "no workspace"}`), !view.reachable && pill("not notified at all", "bad")),
    h("p.muted", `Default level ${view.default_level}, time zone ${view.time_zone}`, view.locale && `, locale ${view.locale}`),
    view.paused_until && h("p", pill(`paused until ${clock(view.paused_until)}`, "skip")),
    view.ignore_mention_all && h("p.muted", "Ignores mentions of everybody."),
    group("Devices", view.devices.map(device)) ?? h("p.muted", "No devices."),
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
    ])),
    group("Quiet hours", view.quiet_hours.map(rule)),
    group("Planned", (view.planned ?? []).map((each) =>
      [each.category ?? each.event_id, h("small", each.collapse_key ?? ""), pill(clock(each.not_before), "wait")])),
    group("Waiting", view.deliveries.map((each) =>
      [`${each.kind} to ${each.device_id ?? "live"}`, h("small", clock(each.due)), pill(each.state, "wait")])),
  ];
}

export function unknown({ workspace, user_id }, suggestions, addressOf) {
  const links = (pairs, label) => h("ul.links", pairs.map((pair) =>
    h("li", Object.assign(h("a", label(...pair)), { href: addressOf(...pair) }))));
  const [title, text] = suggestions?.has_workspace === false
    ? ["Unknown workspace", `There is no workspace "${workspace}".`]
    : ["Unknown person", `Nothing is held for "${user_id}" in "${workspace}": mistyped, erased, or not yet given access.`];
  const { near = [], workspaces = [], has_more_workspaces } = suggestions ?? {};
  return [
    h("h3", title), h("p.verbatim", text),
    near.length > 0 && [h("h4", "Did you mean"), links(near, (name, user) => `${user} in ${name}`)],
    workspaces.length > 0 && [
      h("h4", has_more_workspaces ? "Some of the workspaces" : "Workspaces"),
      links(workspaces.map((name) => [name, user_id]), (name) => name),
    ],
  ];
}
