import "/v1/client/elements.js";
import { h, render } from "/v1/client/elements/dom.js";
import { Tocsin } from "/v1/client/index.js";
import { Sender } from "/v1/client/sender.js";

import { EXAMPLES, outlines } from "./examples.js";

const POLL_MS = 1000;
// Explaining replays the log, so without news it is asked only at every tenth poll.
const POLLS_PER_TIMELINE = 10;

const $ = (id) => document.getElementById(id);
const given = new URLSearchParams(location.search);
const who = { user: given.get("user") || "ada", workspace: given.get("workspace") || "default" };
const clock = (time) => new Date(time).toLocaleTimeString([], { timeStyle: "short" });

async function get(path, query = {}, headers = {}) {
  const response = await fetch(`${path}?${new URLSearchParams({ ...who, ...query })}`, { headers });
  const body = await response.json();
  if (!response.ok) throw new Error(body.detail);
  return body;
}

const keys = await get("/playground/keys");
const askConsole = (name, query) => get(`/console/api/${name}`, query, { Authorization: `Bearer ${keys.console}` });
const sender = new Sender({ url: location.origin, apiKey: keys.api, workspace: who.workspace, tries: 1 });
const tocsin = new Tocsin({ tokenUrl: `/playground/token?${new URLSearchParams(who)}`, serviceWorker: "/service-worker.js" });

function showDetails(title, content) {
  $("details-title").textContent = title;
  render($("details-body"), content);
  if (!$("details").open) $("details").showModal();
}

const stepView = ({ time, text }) => h("li", {}, h("time", {}, new Date(time).toLocaleTimeString()), " ", text);
const storyView = ({ title, verdict, cause, steps, deliveries }) => h("div.story", {},
  h("h3", {}, title), h("p", {}, h("b", {}, verdict), " ", cause.text), h("ul", {}, steps.map(stepView)),
  deliveries.map((each) => [h("h4", {}, each.device_id ? `${each.route} to ${each.device_id}` : each.route), h("ul", {}, each.steps.map(stepView))]));

async function explain(...questions) {
  showDetails("Why", h("p", {}, "Looking it up…"));
  const answers = await Promise.all(questions.map((question) => askConsole("explain", question))).catch((error) => [{ stories: [], summary: error.message }]);
  showDetails("Why", answers.map(({ stories, summary }) => (stories.length ? stories.map(storyView) : h("p", {}, summary))));
}

const why = (...questions) => h("button.link", { type: "button", onclick: () => explain(...questions) }, "Why?");
const item = (key, title, body, ...links) =>
  h("li", { key }, h("span.links", {}, links), h("b", { dir: "auto" }, title), body && h("p", { dir: "auto" }, body));

function drawScreens({ phone, mails }, { deliveries }) {
  const real = (what) => h("li.note", {}, `You have set real credentials, so ${what} go to real devices.`);
  $("badge").textContent = phone?.badge || "";
  $("clock").textContent = clock(Date.now());
  render($("pushes"), phone?.notifications.map(({ title, body, payload }) => item(payload.nid, title ?? body, title && body, why({ nid: payload.nid }))) ?? real("pushes"));
  render($("mails"), mails?.map(({ time, subject, html, nids }) => item(time, subject, clock(time),
    h("button.link", { type: "button", onclick: () => showDetails(subject, h("iframe", { title: "The mail", sandbox: "allow-popups allow-popups-to-escape-sandbox", srcdoc: `<base target="_blank">${html}` })) }, "Open"),
    why(...nids.map((nid) => ({ nid }))))) ?? real("mails"));
  for (const [id, device] of [["waiting-pushes", "playground-phone"], ["waiting-mails", "playground-mail"]]) {
    const waiting = deliveries.filter((each) => each.device_id === device && each.kind !== "sync" && each.state !== "issued");
    render($(id), waiting.map(({ kind, due, nid }) => h("li", {}, `One ${kind === "custom" ? "notification" : kind} waits until ${clock(due)}. `, why({ nid }))));
  }
}

async function drawTimeline() {
  const { stories } = await askConsole("explain", { since: "1h" });
  const told = stories.filter(({ reason, kind }) => reason !== "change" && kind !== "sync").reverse();
  render($("timeline"), told.map((story) => item(story.event.id, `${clock(story.time)} · ${story.title}`, `${story.verdict} ${story.cause.text}`,
    h("button.link", { type: "button", onclick: () => showDetails("Why", storyView(story)) }, "Details"))));
}

let polls = 0, lastSeen, lastFault;
async function poll() {
  try {
    if (document.hidden) return;
    // In this order, since the first gives the person their devices.
    const screens = await get("/playground/screens"), person = await askConsole("person");
    drawScreens(screens, person);
    const seen = JSON.stringify([screens, person.deliveries, tocsin.feed.state.as_of]);
    if (seen !== lastSeen || ++polls % POLLS_PER_TIMELINE === 0) await drawTimeline();
    lastSeen = seen;
    if (lastFault === $("result").textContent) say("");
  } catch (error) {
    say((lastFault = error instanceof TypeError ? "tocsin dev is not running." : error.message), true);
  }
}

function say(text, isFault = false) {
  Object.assign($("result"), { textContent: text, className: isFault ? "fault" : "" });
}

async function send() {
  const events = [JSON.parse($("event").value)].flat().map((each) => ({ id: crypto.randomUUID(), ...each }));
  const { accepted, ignored } = await sender.sendAll(events);
  if (ignored) throw new Error(`${ignored[0].field} ${ignored[0].cause}`);
  const letter = (await askConsole("dead-letters")).newest.find(({ event_id }) => events.some(({ id }) => id === event_id));
  if (letter) throw new Error(`${letter.type} became a dead letter: ${letter.field} ${letter.cause}`);
  say(accepted === 1 ? "Sent." : `Sent ${accepted} events.`);
  // An example that was not edited gets new IDs, so that it can be sent again.
  if ($("event").value === filledIn) fillIn();
  lastSeen = undefined;
}

const types = await outlines();
let filledIn;
function fillIn() {
  const text = JSON.stringify({ ...EXAMPLES, ...types }[$("example").value](who.user), null, 2);
  $("event").value = filledIn = text.replace(/\[\s+("[^{]*?)\s+\]/g, (_, items) => `[${items.replace(/,\n\s+/g, ", ")}]`);
}

const options = (label, named) => h("optgroup", { label, key: label }, Object.keys(named).map((name) => h("option", { key: name }, name)));
render($("example"), [options("Examples", EXAMPLES), options("Every type", types)]);
$("example").onchange = fillIn;
$("sending").onsubmit = (event) => {
  event.preventDefault();
  send().catch((error) => say(error.message, true));
};
for (const [name, value] of Object.entries(who)) Object.assign($("who").elements[name], { value, onchange: () => $("who").requestSubmit() });
$("name").textContent = who.user;
$("desk").onchange = () => tocsin.setAway(!$("desk").checked);
$("console").hash = new URLSearchParams({ ...who, since: "1h" });
sessionStorage.setItem("tocsin-console-key", keys.console);
document.querySelector("tocsin-bell").client = tocsin;
tocsin.setAway(!$("desk").checked);
tocsin.feed.subscribe(({ entries }) => render($("entries"), entries.map(({ key, preview, text, nid, event_id }) =>
  item(key, preview?.title ?? text, preview?.body, why(event_id ? { event: event_id } : nid ? { nid } : { since: "1h" })))));

await poll();
fillIn();
for (;;) await new Promise((resolve) => setTimeout(resolve, POLL_MS)).then(poll);
