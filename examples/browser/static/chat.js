import { Tocsin } from "./tocsin.js";

const IDLE_AFTER_MS = 120_000;
const TOAST_MS = 8000;

const me = location.pathname.split("/")[1];
const $ = (selector) => document.querySelector(selector);
const fetchSession = async () => (await fetch("session")).json();
const session = await fetchSession();
const titled = (person) => person[0].toUpperCase() + person.slice(1);

const state = {
  thread: "general",
  messages: [],
  readUpTo: new Map(),
  unread: new Map(),
  muted: new Set(),
  badge: 0,
  status: "connecting",
  away: false,
  lastInput: Date.now(),
};
const isIdle = () => state.away || Date.now() - state.lastInput > IDLE_AFTER_MS;

const tocsin = new Tocsin(session.tocsin, async () => (await fetchSession()).token, {
  onStatus(status) {
    state.status = status;
    if (status === "connected") refresh();
    drawHeader();
  },
  onBadge(badge) {
    state.badge = badge;
  },
  onNotification(frame) {
    state.badge = frame.badge;
    const title = frame.preview?.title ?? "New notification";
    const body = frame.count > 1 ? `${frame.count} new messages` : frame.preview?.body;
    toast(title, body, frame.thread_id);
    if (document.hidden && window.Notification?.permission === "granted") {
      worker?.showNotification(title, { body, tag: frame.nid, silent: frame.quiet, data: frame });
    }
    drawHeader();
    refreshSoon();
  },
});

// Focus, idleness and reads all follow from what is on screen.
function report() {
  const idle = isIdle();
  tocsin.report({ focus: document.hidden ? [] : [state.thread], idle });
  const newest = state.messages.findLast((message) => message.thread === state.thread);
  if (newest && !idle && !document.hidden && state.readUpTo.get(state.thread) !== newest.seq) {
    state.readUpTo.set(state.thread, newest.seq);
    tocsin.read(state.thread, newest.seq);
    dismiss(state.thread);
    refreshSoon();
  }
  drawHeader();
}

async function refresh() {
  try {
    const [{ badge, unread }, { preferences }] = await Promise.all([
      tocsin.request("GET", "badge"),
      tocsin.request("GET", "preferences"),
    ]);
    state.badge = badge;
    state.unread = new Map(unread.map((thread) => [thread.thread_id, thread.count]));
    state.muted = new Set(preferences.filter((p) => p.level === "mute").map((p) => p.scope_id));
    drawHeader();
  } catch (error) {
    console.warn("Tocsin:", error.message);
  }
}

// Writes are applied a moment after they are accepted, so look more than once.
let refreshes = [];
function refreshSoon() {
  refreshes.forEach(clearTimeout);
  refreshes = [250, 1500, 5000].map((delay) => setTimeout(refresh, delay));
}

function element(tag, className, text, ...children) {
  const node = Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
  node.append(...children);
  return node;
}

function toast(title, body, thread) {
  const node = element("button", "toast", "", element("b", "", title), element("span", "", body));
  node.dataset.thread = thread ?? "";
  node.onclick = () => (node.remove(), open(thread));
  $("#toasts").append(node);
  if (!isIdle()) setTimeout(() => node.remove(), TOAST_MS);
}

async function dismiss(thread) {
  for (const node of [...$("#toasts").children]) {
    if (node.dataset.thread === thread) node.remove();
  }
  for (const shown of (await worker?.getNotifications()) ?? []) {
    if (shown.data?.thread_id === thread) shown.close();
  }
}

function drawHeader() {
  const status = state.status === "connected" ? (isIdle() ? "idle" : "active") : state.status;
  $("#status").textContent = $("#status").dataset.status = status;
  $("#away").textContent = state.away ? "Come back" : "Step away";
  $("#mute").textContent = state.muted.has(state.thread) ? "Unmute" : "Mute";
  $("#badge").textContent = state.badge;
  $("#badge").classList.toggle("none", !state.badge);
  document.title = `${state.badge ? `(${state.badge}) ` : ""}${titled(me)}`;
  navigator.setAppBadge?.(state.badge).catch(() => {});
  for (const tab of $("#threads").children) {
    tab.ariaCurrent = tab.value === state.thread;
    tab.classList.toggle("muted", state.muted.has(tab.value));
    tab.lastChild.textContent = state.unread.get(tab.value) ?? "";
  }
}

function drawMessages() {
  const rows = state.messages
    .filter(({ thread }) => thread === state.thread)
    .map(({ author, text }) =>
      element("li", author === me ? "own" : "", "", element("b", "", titled(author)), text),
    );
  $("#messages").replaceChildren(...rows);
  $("#messages").scrollTop = $("#messages").scrollHeight;
}

function open(thread) {
  if (Object.hasOwn(session.threads, thread)) state.thread = thread;
  drawMessages();
  report();
}

async function subscribe() {
  const subscription = await worker.pushManager.subscribe({
    userVisibleOnly: true,
    applicationServerKey: session.vapid_public_key,
  });
  const { endpoint, keys } = subscription.toJSON();
  const registration = { platform: "web", provider: "webpush", payload_mode: "full" };
  await tocsin.request("POST", "registrations", { ...registration, token: endpoint, keys });
  Object.assign($("#push"), { textContent: "Push is on", disabled: true });
}

const orToast = (action) => (event) => action(event).catch(({ message }) => toast("Sorry", message));

$("#name").textContent = titled(me);
$("#avatar").textContent = titled(me)[0];
document.body.dataset.person = me;
for (const [thread, title] of Object.entries(session.threads)) {
  const tab = element("button", "", title, element("span", "count"));
  $("#threads").append(Object.assign(tab, { value: thread, onclick: () => open(thread) }));
}
$("#away").onclick = () => {
  state.away = !state.away;
  report();
};
$("#mute").onclick = orToast(async () => {
  const change = state.muted.has(state.thread) ? { deleted: true } : { level: "mute" };
  const scope = { scope: "channel", scope_id: state.thread };
  await tocsin.request("POST", "preferences", { ...scope, ...change });
  refreshSoon();
});
$("#push").onclick = orToast(async () => {
  if ((await Notification.requestPermission()) === "granted") await subscribe();
});
$("form").onsubmit = orToast(async (event) => {
  event.preventDefault();
  const text = $("#text").value;
  const body = new URLSearchParams({ thread: state.thread, text });
  const response = await fetch("messages", { method: "POST", body });
  if (!response.ok) throw new Error(await response.text());
  if ($("#text").value === text) $("#text").value = "";
});
for (const name of ["pointerdown", "pointermove", "keydown"]) {
  addEventListener(name, () => {
    const wasIdle = isIdle();
    state.lastInput = Date.now();
    if (wasIdle) report();
  });
}
document.addEventListener("visibilitychange", report);
setInterval(report, 5000);

let worker = null;
navigator.serviceWorker?.addEventListener("message", ({ data }) => open(data.thread_id));
navigator.serviceWorker?.register("service-worker.js").then(async () => {
  worker = await navigator.serviceWorker.ready;
  $("#push").hidden = !session.vapid_public_key || !worker.pushManager;
  // Registering again on each visit keeps the subscription from being pruned as stale.
  if (!$("#push").hidden && (await worker.pushManager.getSubscription())) orToast(subscribe)();
});

const stream = new EventSource("/messages");
stream.onopen = () => (state.messages = []);
stream.onmessage = ({ data }) => {
  const isFirst = !state.messages.length;
  state.messages.push(...JSON.parse(data));
  open(state.thread);
  if (isFirst) tocsin.ready();
  refreshSoon();
};
open(new URLSearchParams(location.search).get("thread"));
