import { clock, h, number, pill, table } from "./dom.js";

const TONES = {
  sent: "good", skipped: "skip", failed: "bad",
  collected: "wait", deferred: "wait", retrying: "wait", pending: "wait",
};
const toneOf = (outcome) => TONES[outcome] ?? "plain";
const MOST_ROWS = 200;

export function health({ workers, stages, providers, shadow }) {
  const paused = providers.filter((provider) => provider.paused_since).length;
  const isWhole = stages.every((stage) => stage.running === stage.partitions);
  return [
    pill(`${workers} worker${workers === 1 ? "" : "s"}`, workers ? "good" : "bad"),
    !isWhole && pill("some partitions are not running", "bad"),
    paused > 0 && pill(`${paused} paused`, "bad"),
    shadow && pill("shadow mode", "wait"),
  ];
}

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
      stage.stage, state(stage), number(stage.lag),
      stage.stage === "router" ? "–" : number(stage.pending),
    ]),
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

export function deadLetters(letters) {
  return table(
    ["ID", "Time", "Event", "Field", "Cause", "Place"],
    letters.map((letter) => [
      String(letter.id), clock(letter.time),
      [letter.type ?? "–", h("div.muted", [letter.workspace, letter.event_id].filter(Boolean).join(" / "))],
      h("code", letter.field), letter.cause,
      [letter.topic, h("div.muted", `partition ${letter.partition}, offset ${letter.offset}`)],
    ]),
    "No dead letters.",
  );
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
  const summary = h("summary", `${attempts} attempt${attempts === 1 ? "" : "s"}`, failed > 0 && `, ${failed} failed`);
  const element = h("details", summary, h("ul.steps", story.steps.map(step)), routes);
  element.open = isOpen;
  return element;
}

export function timeline(answer) {
  const isTimeline = !answer.cause;
  const stories = (isTimeline ? [...answer.stories].reverse() : answer.stories).map((story) => {
    const source = h("small.source", `event ${story.event.id}`, story.basis === "replayed" && ", replayed");
    source.title = story.event.id;
    const time = h("time", clock(story.time));
    if (!story.verdict) return h("li.change", time, h("div", story.cause.text, source));
    const tone = toneOf(story.outcome);
    return h(`li.${tone}`, time, h("div",
      h("h3", story.title, source),
      h("p", h(`b.${tone}`, story.verdict), " ", story.cause.text),
      details(story, !isTimeline)));
  });
  return [
    h(`p.summary.${toneOf(answer.outcome)}`, answer.summary),
    answer.notes.map((note) => h("p.muted", note)),
    h("ol.timeline", stories),
  ];
}

function group(title, rows) {
  if (!rows.length) return null;
  const more = rows.length > MOST_ROWS && h("li.muted", `${number(rows.length - MOST_ROWS)} more`);
  const items = rows.slice(0, MOST_ROWS).map(([name, ...rest]) => h("li", h("span", name), h("span", rest)));
  return [h("h4", title), h("ul.facts", items, more)];
}

const isDefault = (channel) => channel.level_from === "default";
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
  if (view.known === false) {
    return [h("p.muted", `Nothing is held for "${view.user_id}" in "${view.workspace}": mistyped, erased, or not yet given access.`)];
  }
  return [
    h("h3", view.user_id, pill(`badge ${view.badge}`, "accent"),
      view.workspaces && pill(`${view.total_badge} in ${view.workspaces.join(", ") || "no workspace"}`), !view.reachable && pill("not notified at all", "bad")),
    h("p.muted", `Default level ${view.default_level}, time zone ${view.time_zone}`),
    view.paused_until && h("p", pill(`paused until ${clock(view.paused_until)}`, "skip")),
    view.ignore_mention_all && h("p.muted", "Ignores mentions of everybody."),
    group("Devices", view.devices.map(device)) ?? h("p.muted", "No devices."),
    group("In the badge", [
      ...view.unread.map((each) => [each.thread_id, each.mentioned && pill("mention", "accent"), `${number(each.count)} unread`]),
      ...view.todos.map((name) => [name, "to-do"]),
    ]),
    group("Levels", [...view.channels].sort((a, b) => isDefault(a) - isDefault(b)).map((each) =>
      [each.channel_id, h("small", each.level_from), level(each.level)])),
    group("Routes", Object.entries(view.routes ?? {}).map(([route, name]) => [route, level(name)])),
    group("Preferences", view.preferences.map((each) => [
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
