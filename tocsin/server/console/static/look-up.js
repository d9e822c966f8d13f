// A look-up lies in the address's fragment: #workspace=acme&user=bob&since=1d.

import { ask, session } from "./api.js";
import { clock, duration, fill, h, onSubmit, part, show } from "./dom.js";
import * as views from "./views.js";

const form = part("look-up").elements;
const SUBJECTS = [...form.subject.options].map((option) => option.value);
// It counts up, so that a late answer to an earlier look-up is dropped.
let lookUps = 0;
let askedAt = 0;

const addressOf = (query) => `#${new URLSearchParams(query)}`;

function chooseSubject(subject, value = "") {
  const isTimeline = subject === "since";
  form.subject.value = subject;
  Object.assign(form.value, { value, placeholder: isTimeline ? "1d" : "ID", required: !isTimeline });
}

async function person(who, about) {
  const view = await ask("person", who);
  if (view.known !== false) return views.person(view);
  const suggestions = await ask("suggestions", who).catch(() => null);
  return views.unknown(view, suggestions, (workspace, user) => addressOf({ workspace, user, ...about }));
}

export function lookUp() {
  const turn = ++lookUps, query = new URLSearchParams(location.hash.slice(1));
  const subject = SUBJECTS.find((name) => query.has(name)) ?? "since";
  const who = { workspace: query.get("workspace") ?? "", user: query.get("user") ?? "" };
  const about = { [subject]: query.get(subject) ?? "1d" };
  form.workspace.value = who.workspace;
  form.user.value = who.user;
  chooseSubject(subject, query.get(subject) ?? "");
  part("result").hidden = !who.user;
  if (!who.user || !session.key) return;

  const load = async (id, waiting, answer) => {
    fill(part(id), h("p.empty", waiting));
    const content = await answer.catch((fault) => h("p.fault", fault.message));
    if (turn === lookUps) fill(part(id), content);
  };
  askedAt = Date.now();
  drawAge();
  load("timeline", "Reading the log…", ask("explain", { ...who, ...about }).then(views.timeline));
  load("person", "Asking the worker…", person(who, about));
}

function drawAge() {
  const age = Date.now() - askedAt;
  show("age", `Looked up at ${clock(askedAt)}`, age >= 5000 && `, ${duration(age - (age % 1000))} ago. Explain asks again.`);
}

onSubmit("look-up", () => {
  const { workspace, user, subject, value } = form;
  const address = addressOf({ workspace: workspace.value, user: user.value, [subject.value]: value.value || value.placeholder });
  if (address !== location.hash) history.pushState(null, "", address);
  lookUp();
});
form.subject.addEventListener("change", () => chooseSubject(form.subject.value));
addEventListener("hashchange", lookUp);
setInterval(drawAge, 1000);
