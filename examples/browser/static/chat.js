import "tocsin/elements.js";
import { Tocsin } from "tocsin/index.js";

import { $, attempt, titled } from "./dom.js";
import { Messages } from "./messages.js";
import { Toasts } from "./toasts.js";

const me = location.pathname.split("/")[1];
const tabs = [...$("#threads").children];
const drafts = new Map(), readUpTo = new Map();
let isAway = false;

const tocsin = new Tocsin({ tokenUrl: "token", serviceWorker: "service-worker.js" });
const isSeen = () => !document.hidden && !tocsin.state.isIdle;
const isMuted = (thread) => tocsin.preferences.state.preferences.some((each) => each.scope_id === thread && each.level === "mute");
const unreadIn = (thread) => tocsin.feed.state.entries.find((entry) => entry.key === `thread:${thread}` && !entry.read)?.count ?? 0;
const messages = new Messages(me, { isSeen, onChange: update });
const toasts = new Toasts(me, { isSeen, onOpen: open, unread: (thread) => messages.newest(thread, unreadIn(thread)) });

// Focus and reads follow from what is on screen.
function update() {
  const { thread, lastInSight } = messages;
  if (thread) tocsin.setFocus(messages.isAtEnd ? [thread] : []);
  if (isSeen() && lastInSight > (readUpTo.get(thread) ?? 0)) {
    readUpTo.set(thread, lastInSight);
    tocsin.read(thread, lastInSight);
  }

  const { status, isIdle } = tocsin.state, { badge } = tocsin.feed.state;
  $("#status").textContent = $("#status").dataset.status = status === "connected" ? (isIdle ? "idle" : "active") : status;
  $("#away").textContent = isAway ? "Come back" : "Step away";
  $("#mute").textContent = isMuted(thread) ? "Unmute" : "Mute";
  $("#notify").hidden = tocsin.system.state.status !== "off";
  document.title = `${badge ? `(${badge}) ` : ""}${titled(me)}`;
  for (const tab of tabs) {
    tab.ariaCurrent = tab.value === thread;
    tab.classList.toggle("muted", isMuted(tab.value));
    tab.lastChild.textContent = unreadIn(tab.value) || "";
  }
  toasts.draw(tocsin.feed.state.as_of);
}

function open(wanted) {
  const thread = tabs.some((tab) => tab.value === wanted) ? wanted : "general";
  if (messages.thread) {
    drafts.set(messages.thread, $("#text").value);
    $("#text").value = drafts.get(thread) ?? "";
  }
  $("#fault").textContent = "";
  sessionStorage.setItem(`thread/${me}`, thread);
  readUpTo.delete(thread); // it may have been marked unread
  messages.open(thread, unreadIn(thread));
  update();
}

function openNotification(event) {
  event.preventDefault();
  open(event.detail.thread_id);
}

$("#name").textContent = titled(me);
$("#avatar").textContent = titled(me)[0];
document.body.dataset.person = me;
$("tocsin-bell").client = tocsin;
$("tocsin-bell").addEventListener("tocsin-open", openNotification);
tocsin.on("open", openNotification);
tocsin.on("notification", ({ detail }) => (toasts.add(detail), update()));
for (const store of [tocsin, tocsin.feed, tocsin.preferences, tocsin.system]) store.subscribe(update);
document.addEventListener("visibilitychange", update);

for (const tab of tabs) tab.onclick = () => open(tab.value);
$("#away").onclick = () => tocsin.setAway((isAway = !isAway));
$("#notify").onclick = () => attempt(() => tocsin.system.enable());
$("#mute").onclick = () => attempt(() => {
  const change = isMuted(messages.thread) ? { deleted: true } : { level: "mute" };
  return tocsin.preferences.setPreference({ scope: "channel", scope_id: messages.thread, ...change });
});
$("form").onsubmit = (event) => {
  event.preventDefault();
  if (!messages.thread || !$("#text").value.trim()) return;
  messages.send($("#text").value.trim());
  $("#text").value = "";
};

// Where a thread opens depends on what is unread in it.
await Promise.all([messages.loaded, tocsin.feed.refresh()]);
// A notification's link names the thread. After that the tab remembers it.
if (!messages.thread) open(new URLSearchParams(location.search).get("thread") ?? sessionStorage.getItem(`thread/${me}`));
history.replaceState(null, "", location.pathname);
