// The overview's tables and lists.

import { h, keyed, number, pill, table } from "./dom.js";
import { clock } from "./time.js";

export function stages({ stages: all, lost = [] }) {
  const state = (stage) => [
    pill(`${stage.running} of ${stage.partitions}`, stage.running === stage.partitions ? "good" : "bad"),
    stage.unowned.length > 0 && h("div.muted", `no owner: ${stage.unowned.join(", ")}`),
    stage.unsettled.map((each) => h("div.muted",
      `${each.partition}: ${each.state} `,
      each.fault ?? (each.state === "loading" && `${Math.round(100 * (each.loaded ?? 1))}%`))),
  ];
  const losses = lost.map((name) => h("p", pill("lost", "wait"), ` Worker ${name} stopped reporting without leaving.`));
  return [losses, table(
    ["Stage", "Partitions running", "Lag (offsets)", "Pending deliveries"],
    all.map((stage) => [
      stage.stage, state(stage), stage.lag === null ? "unknown" : number(stage.lag),
      stage.stage === "router" ? "–" : stage.running < stage.partitions ? "unknown" : number(stage.pending),
    ]),
    "In tocsin dev the stages have no partitions, and no lag.",
  )];
}

function standing({ paused_since, failing_since, last_accepted, detail }) {
  if (!paused_since && !failing_since) return last_accepted ? pill("ready", "good") : pill("no sends yet");
  const text = paused_since ? `paused since ${clock(paused_since)}` : `failing since ${clock(failing_since)}`;
  return [pill(text, "bad"), h("div.muted", detail)];
}

export function providers({ providers: all, workers }) {
  return table(
    ["Provider", "App, environment", "State", "Last accepted"],
    all.map((each) => [
      each.provider,
      [each.app_id, each.environment].filter(Boolean).join(", ") || "–",
      standing(each),
      each.last_accepted ? clock(each.last_accepted) : "–",
    ]),
    workers ? "No provider is set up." : "Not known, since no worker reports.",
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
