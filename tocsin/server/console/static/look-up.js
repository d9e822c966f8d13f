// The form that asks about a person, and its answer.

import { addressWith, chosen, given, remember } from "./address.js";
import { ask, session } from "./api.js";
import { fill, h, onSubmit, part, show } from "./dom.js";
import { redraw } from "./overview.js";
import { homes, person, unknown } from "./person.js";
import { clock, duration, useZone } from "./time.js";
import { timeline } from "./timeline.js";

const form = part("look-up").elements;
const SUBJECTS = [...form.subject.options].map((option) => option.value);
const FILTERS = ["until", "only", "channel", "category"];
// It counts up, so that a late answer to an earlier look-up is dropped.
let lookUps = 0;
let askedAt = 0;

function showFields() {
  const isTimeline = form.subject.value === "since";
  for (const label of part("look-up").querySelectorAll(".of-timeline")) label.hidden = !isTimeline;
  form.subject_id.parentElement.hidden = isTimeline;
  form.subject_id.required = !isTimeline;
}

// Returns what the address asks about.
function fillForm(query) {
  const subject = SUBJECTS.find((name) => name in query) ?? "since";
  for (const name of ["workspace", "user", "zone"]) form[name].value = query[name] ?? "";
  form.subject.value = subject;
  showFields();
  if (subject !== "since") return { [subject]: (form.subject_id.value = query[subject]) };
  const about = Object.fromEntries(["since", ...FILTERS].map((name) => [name, (form[name].value = query[name] ?? "")]));
  return given({ ...about, since: about.since || form.since.placeholder, page: query.page });
}

function chooseZone(view) {
  const zone = { own: Intl.DateTimeFormat().resolvedOptions().timeZone, person: view?.time_zone }[form.zone.value] ?? "UTC";
  useZone(zone);
  redraw();
  drawAge();
  return zone;
}

const orNull = (answer) => answer.catch(() => null);

async function aside(who, view) {
  if (view.known !== false) return person(view);
  return unknown(view, ...(await Promise.all(["suggestions", "workspaces"].map((path) => orNull(ask(path, who))))));
}

export async function lookUp() {
  const turn = ++lookUps, about = fillForm(chosen());
  const who = { workspace: form.workspace.value, user: form.user.value };
  const draw = (id, content) => turn === lookUps && fill(part(id), content);
  const load = async (id, answer) => draw(id, await answer.catch((fault) => h("p.fault", fault.message)));
  askedAt = Date.now();
  chooseZone();
  part("result").hidden = !who.user;
  if (!who.user || !session.key) return;

  draw("timeline", h("p.empty", "Reading the log…"));
  draw("person", h("p.empty", "Asking the worker…"));
  if (!who.workspace) {
    const found = await orNull(ask("workspaces", who));
    if (turn !== lookUps) return;
    if (found?.total > 1) return draw("timeline", homes(who.user, found)) && draw("person", null);
    if (found?.total) remember({ workspace: (who.workspace = form.workspace.value = found.workspaces[0]) });
  }
  const asked = ask("person", who);
  const view = form.zone.value === "person" ? await orNull(asked) : null;
  if (turn !== lookUps) return;
  const zone = chooseZone(view);
  load("person", asked.then((each) => aside(who, each)));
  load("timeline", ask("explain", { ...who, ...about, zone }).then((answer) => timeline(answer, Number(about.page ?? 1))));
}

function drawAge() {
  const age = Date.now() - askedAt;
  show("age", `Looked up at ${clock(askedAt)}`, age >= 5000 && `, ${duration(age - (age % 1000))} ago. Explain asks again.`);
}

onSubmit("look-up", () => {
  const subject = form.subject.value, isTimeline = subject === "since";
  const address = addressWith({
    workspace: form.workspace.value, user: form.user.value, page: "",
    ...Object.fromEntries(SUBJECTS.map((name) => [name, ""])),
    [subject]: isTimeline ? form.since.value || form.since.placeholder : form.subject_id.value,
    ...Object.fromEntries(FILTERS.map((name) => [name, isTimeline && form[name].value])),
  });
  if (address !== location.hash) history.pushState(null, "", address);
  lookUp();
});
form.subject.addEventListener("change", showFields);
form.zone.addEventListener("change", () => {
  remember({ zone: form.zone.value });
  if (form.user.value) part("look-up").requestSubmit();
  else chooseZone();
});
addEventListener("hashchange", () => {
  lookUp();
  if (chosen().user) part("look-up").scrollIntoView();
});
setInterval(drawAge, 1000);
