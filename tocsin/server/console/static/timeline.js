// An answer of explain.

import { addressWith } from "./address.js";
import { counted, h, link, number, pill } from "./dom.js";
import { clock } from "./time.js";

const TONES = {
  sent: "good", skipped: "skip", failed: "bad",
  collected: "wait", deferred: "wait", retrying: "wait", pending: "wait",
};
const toneOf = (outcome) => TONES[outcome] ?? "plain";
const OPEN_SUMS = 5;
// An event's own time is shown if it is this far from the log's.
const CLOCKS_APART_MS = 2000;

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
  const summary = h("summary", story.deliveries.length ? counted(attempts, "attempt") : counted(story.steps.length, "step"), failed > 0 && `, ${failed} failed`);
  const element = h("details", summary, h("ul.steps", story.steps.map(step)), routes);
  element.open = isOpen;
  return element;
}

function skipped(sums) {
  if (!sums.length) return null;
  const list = (some) => h("ul.sums", some.map((each) => h("li",
    link(addressWith({ channel: each.channel_id, page: "" }), `${counted(each.count, "message")} in ${each.channel_id}`),
    " ", each.cause.text, " ",
    h("small", [...new Set([each.first, each.last].map(clock))].join(" to ")))));
  const more = sums.slice(OPEN_SUMS);
  return [
    h("h4", "Skipped by a level or a mute"), list(sums.slice(0, OPEN_SUMS)),
    more.length > 0 && h("details", h("summary", `${number(more.length)} more`), list(more)),
  ];
}

function pages({ older }, page) {
  return (older || page > 1) && h("nav.links",
    page > 1 && link(addressWith({ page: page - 1 }), "Newer events"),
    older && link(addressWith(older), "Older events"));
}

export function timeline(answer, page) {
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
    skipped(answer.skipped ?? []),
    h("ol.timeline", stories),
    pages(answer, page),
    stories.length > 0 && h("p.muted.clocks", "A row stands at the time when Kafka took its event. ",
      "\"By event … at\" gives the time with which that event's sender dated it. ",
      `Times are in ${answer.zone ?? "UTC"}, unless they name another zone.`),
  ];
}
