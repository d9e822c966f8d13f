import * as charts from "./charts.js";
import { clock, fill, h } from "./dom.js";
import * as views from "./views.js";

const REFRESH_MS = 5000;
const KEY = "tocsin-console-key";

const part = (id) => document.getElementById(id);
const show = (id, ...content) => fill(part(id), ...content);
const form = part("look-up").elements;
// Each counts up, so that a late answer to an earlier request is dropped.
let refreshes = 0, lookUps = 0;

async function ask(path, query = {}, key = sessionStorage.getItem(KEY)) {
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    headers: { Authorization: `Bearer ${key}` },
  }).catch(() => { throw new Error("the server cannot be reached"); });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const detail = body?.detail ?? `the server answered ${response.status}`;
  if (response.status === 401) signOut(detail);
  throw new Error(detail);
}

function signOut(why = "") {
  sessionStorage.removeItem(KEY);
  refreshes++;
  lookUps++;
  part("app").hidden = true;
  part("sign-in").hidden = false;
  show("sign-in-fault", why);
  part("key").focus();
}

function enter() {
  part("sign-in").hidden = true;
  part("app").hidden = false;
  refresh();
}

async function refresh() {
  const turn = ++refreshes;
  let behind = null;
  const load = async (path, query, render) => {
    const answer = await ask(path, query);
    if (turn === refreshes) render(answer);
  };
  const results = document.hidden ? [] : await Promise.allSettled([
    load("status", {}, (status) => {
      for (const name of ["health", "stages", "providers"]) show(name, views[name](status));
    }),
    load("charts", { span: part("span").value }, (data) => {
      for (const name of ["totals", "sends", "latency", "reasons"]) show(name, charts[name](data));
      behind = data.read_up_to;
    }),
    load("dead-letters", {}, (letters) => show("dead-letters", views.deadLetters(letters))),
  ]);
  if (turn !== refreshes) return;
  const fault = results.find((result) => result.reason)?.reason.message;
  show("fault", fault ? `Not up to date: ${fault}.` : behind && `The charts are read up to ${clock(behind)}.`);
  setTimeout(() => turn === refreshes && refresh(), behind ? REFRESH_MS / 5 : REFRESH_MS);
}

function lookUp() {
  const turn = ++lookUps;
  const who = { workspace: form.workspace.value, user: form.user.value };
  const about = { [form.subject.value]: form.value.value || form.value.placeholder };
  const load = async (id, path, query, waiting) => {
    show(id, h("p.empty", waiting));
    const content = await ask(path, query).then(views[id], (fault) => h("p.fault", fault.message));
    if (turn === lookUps) show(id, content);
  };
  part("result").hidden = false;
  load("timeline", "explain", { ...who, ...about }, "Reading the log…");
  load("person", "person", who, "Asking the worker…");
}

function onSubmit(id, act) {
  part(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

onSubmit("sign-in", async () => {
  const key = part("key").value.trim();
  try {
    if (/[^!-~]/.test(key)) throw new Error("this is not the console's key");
    await ask("session", {}, key);
  } catch (fault) {
    show("sign-in-fault", fault.message);
    return;
  }
  part("key").value = "";
  sessionStorage.setItem(KEY, key);
  enter();
});
onSubmit("look-up", lookUp);
form.subject.addEventListener("change", () => {
  const isTimeline = form.subject.value === "since";
  Object.assign(form.value, { value: "", placeholder: isTimeline ? "1d" : "ID", required: !isTimeline });
});
part("span").addEventListener("change", refresh);
part("sign-out").addEventListener("click", () => {
  signOut();
  location.reload(); // nothing that was shown stays in the page
});

if (sessionStorage.getItem(KEY)) enter();
else signOut();
