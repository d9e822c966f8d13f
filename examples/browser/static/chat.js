import { $, attempt, element, titled } from "./dom.js";
import { askHost, Messages } from "./messages.js";
import { Toasts } from "./toasts.js";
import { Tocsin } from "./tocsin.js";

const IDLE_AFTER_MS = 120_000;
const PAUSE_MS = 3_600_000;

const me = location.pathname.split("/")[1];
const fetchSession = async () => (await askHost("GET", "session")).json();
const session = await fetchSession().catch((error) => {
  $("#fault").textContent = "The chat could not be loaded. Please reload the page.";
  throw error;
});

const state = {
  thread: "general",
  readUpTo: new Map(),
  unread: new Map(),
  muted: new Set(),
  pausedUntil: 0,
  badge: 0,
  status: "connecting",
  away: false,
  lastInput: Date.now(),
};
const isIdle = () => state.away || Date.now() - state.lastInput > IDLE_AFTER_MS;
const isSeen = () => !document.hidden && !isIdle();
const isPaused = () => state.pausedUntil > Date.now();

let worker = null;
const toasts = new Toasts({ isSeen, onOpen: open });

const tocsin = new Tocsin({
  url: session.tocsin,
  device: `${session.workspace}/${me}/${session.device_id}`,
  getToken: async () => (await fetchSession()).token,
  onStatus(status) {
    state.status = status;
    if (status === "connected") refreshChoices();
    drawHeader();
  },
  onBadge(badge) {
    state.badge = badge;
    drawHeader();
    refreshUnreadSoon();
  },
  onPreferences: () => refreshChoices(),
  onNotification(frame) {
    const title = frame.preview?.title ?? "New notification";
    const body = frame.count > 1 ? `${frame.count} new messages` : frame.preview?.body;
    toasts.show(frame, title, body);
    if (document.hidden && window.Notification?.permission === "granted") {
      // The service worker's tag, so that tabs and pushes replace each other's.
      const tag = `${session.workspace}/${frame.thread_id ?? frame.nid}`;
      worker?.showNotification(title, { body, tag, silent: frame.quiet, renotify: !frame.quiet, data: frame });
    }
  },
});

const messages = new Messages(me, (changed) => {
  for (const { id, text } of changed) {
    if (text) toasts.reword(id, text);
    else dismiss((frame) => frame.message_id === id);
  }
  report();
  tocsin.ready();
  refreshUnreadSoon();
});

// Focus, idleness and reads all follow from what is on screen.
function report() {
  const { thread } = state, seq = messages.newestSeq, isShown = !document.hidden && messages.isAtEnd;
  tocsin.report({ focus: isShown ? [thread] : [], idle: isIdle() });
  if (seq && isShown && !isIdle() && state.readUpTo.get(thread) !== seq) {
    state.readUpTo.set(thread, seq);
    tocsin.read(thread, seq);
    dismiss((frame) => frame.thread_id === thread);
  }
  drawHeader();
}

// Makes a function that reads from Tocsin. Only the answer to its latest call is taken.
function reader(paths, take) {
  let calls = 0;
  return async () => {
    const call = ++calls, askedAt = performance.now();
    const answers = await Promise.all(paths.map((path) => tocsin.request("GET", path))).catch(console.warn);
    if (!answers || call !== calls) return;
    take(...answers, askedAt);
    drawHeader();
  };
}

const refreshChoices = reader(["preferences", "settings"], ({ preferences }, { paused_until }) => {
  state.muted = new Set(preferences.filter((p) => p.level === "mute").map((p) => p.scope_id));
  state.pausedUntil = paused_until ? Date.parse(paused_until) : 0;
});

const refreshUnread = reader(["badge"], ({ unread }, askedAt) => {
  state.unread = new Map(unread.map((thread) => [thread.thread_id, thread.count]));
  // These were read in another tab or on another device.
  toasts.closeIf(({ frame, shownAt }) => shownAt < askedAt && !state.unread.has(frame.thread_id));
});

// The badge counts threads, so a further message in one brings no frame. Tocsin has it a moment later.
let refreshes = [];
function refreshUnreadSoon() {
  refreshes.forEach(clearTimeout);
  refreshes = [100, 1500, 5000].map((delay) => setTimeout(refreshUnread, delay));
}

async function dismiss(test) {
  toasts.closeIf(({ frame }) => test(frame));
  for (const shown of (await worker?.getNotifications()) ?? []) {
    if (test(shown.data)) shown.close();
  }
}

function drawHeader() {
  const status = state.status === "connected" ? (isIdle() ? "idle" : "active") : state.status;
  $("#status").dataset.status = status;
  $("#status").textContent = isPaused() ? `${status}, paused` : status;
  $("#away").textContent = state.away ? "Come back" : "Step away";
  $("#pause").textContent = isPaused() ? "Resume" : "Pause";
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

function open(thread) {
  if (Object.hasOwn(session.threads, thread)) state.thread = thread;
  sessionStorage.setItem(`thread/${me}`, state.thread);
  messages.open(state.thread);
  report();
}

async function subscribe() {
  const options = { userVisibleOnly: true, applicationServerKey: session.vapid_public_key };
  const subscription = await worker.pushManager.subscribe(options).catch((cause) => {
    throw new Error("This browser could not turn push on.", { cause });
  });
  const { endpoint, keys } = subscription.toJSON();
  const registration = { platform: "web", provider: "webpush", payload_mode: "full" };
  await tocsin.request("POST", "registrations", { ...registration, token: endpoint, keys });
  Object.assign($("#push"), { textContent: "Push is on", disabled: true });
}

$("#name").textContent = titled(me);
$("#avatar").textContent = titled(me)[0];
document.body.dataset.person = me;
for (const [value, title] of Object.entries(session.threads)) {
  const count = element("span", { className: "count" });
  $("#threads").append(element("button", { value, onclick: () => open(value) }, title, count));
}
$("#away").onclick = () => {
  state.away = !state.away;
  report();
};
// Every tab, this one too, hears of the result in a preferences.updated frame.
$("#mute").onclick = () => attempt(() => {
  const change = state.muted.has(state.thread) ? { deleted: true } : { level: "mute" };
  return tocsin.request("POST", "preferences", { scope: "channel", scope_id: state.thread, ...change });
});
$("#pause").onclick = () => attempt(() =>
  tocsin.request("PATCH", "settings", { paused_until: new Date(isPaused() ? 0 : Date.now() + PAUSE_MS) }));
$("#push").onclick = () => attempt(async () => {
  if ((await Notification.requestPermission()) === "granted") await subscribe();
});
$("form").onsubmit = (event) => {
  event.preventDefault();
  const text = $("#text").value.trim();
  $("#text").value = "";
  if (text) messages.send(text);
};
for (const name of ["pointerdown", "pointermove", "keydown"]) {
  addEventListener(name, () => {
    const wasIdle = isIdle();
    state.lastInput = Date.now();
    if (wasIdle) report();
  });
}
$("#messages").onscroll = report;
document.addEventListener("visibilitychange", report);
setInterval(report, 5000);

navigator.serviceWorker?.addEventListener("message", ({ data }) => open(data.thread_id));
navigator.serviceWorker?.register("service-worker.js").then(async () => {
  worker = await navigator.serviceWorker.ready;
  $("#push").hidden = !session.vapid_public_key || !worker.pushManager;
  // Registering again on each visit keeps the subscription from being pruned as stale.
  if (!$("#push").hidden && (await worker.pushManager.getSubscription())) attempt(subscribe);
});

// A notification's link names the thread. After that the tab remembers it.
open(new URLSearchParams(location.search).get("thread") ?? sessionStorage.getItem(`thread/${me}`));
history.replaceState(null, "", location.pathname);
