// The chat itself: the host's messages, and sending, editing and deleting one's own.

import { $, attempt, button, element, titled } from "./dom.js";

const RECONNECT_MS = 2000;
const NEAR_THE_END_PX = 24;

async function askHost(method, path, fields) {
  const response = await fetch(path, { method, body: fields && new URLSearchParams(fields) }).catch((cause) => {
    throw new Error("There is no connection.", { cause });
  });
  if (response.ok) return response;
  const text = await response.text();
  throw new Error(response.status === 400 ? text : "That did not work. Please try again.", { cause: text });
}

export class Messages {
  thread = null;
  #stored = new Map();
  // What the host has not sent back yet.
  #outbox = new Map();
  #rows = new WeakMap();
  #sending = Promise.resolve();
  #wasAtEnd = true;

  // onChange() is called when the messages change, or those in sight.
  constructor(me, { isSeen, onChange }) {
    Object.assign(this, { me, isSeen, onChange });
    this.loaded = new Promise((resolve) => this.#connect(resolve));
    // A phone's keyboard, say, must not push the newest message out of sight.
    $("#messages").addEventListener("scroll", () => ((this.#wasAtEnd = this.isAtEnd), onChange()));
    new ResizeObserver(() => this.#draw(this.#wasAtEnd)).observe($("#messages"));
  }

  get isAtEnd() {
    const { scrollHeight, scrollTop, clientHeight } = $("#messages");
    return scrollHeight - scrollTop - clientHeight < NEAR_THE_END_PX;
  }

  // The `seq` of the last message that the person has scrolled to.
  get lastInSight() {
    const { bottom } = $("#messages").getBoundingClientRect();
    const isInSight = (row) => row.dataset.seq && row.getBoundingClientRect().bottom < bottom + NEAR_THE_END_PX;
    return Number([...$("#messages").children].findLast(isInSight)?.dataset.seq ?? 0);
  }

  newest(thread, count) {
    return count ? [...this.#stored.values()].filter((each) => each.thread === thread && each.text).slice(-count) : [];
  }

  // At its first unread message, or else at its end.
  open(thread, unreadCount) {
    const [first] = this.newest((this.thread = thread), unreadCount);
    this.#draw(true);
    $(".first-unread")?.classList.remove("first-unread");
    const row = first && this.#rows.get(first);
    row?.classList.add("first-unread");
    if (row) $("#messages").scrollTop = row.offsetTop - NEAR_THE_END_PX;
    this.#wasAtEnd = this.isAtEnd;
  }

  // One at a time, so that they arrive in order.
  send(text, id = crypto.randomUUID(), thread = this.thread) {
    const message = { id, thread, text, author: this.me };
    this.#outbox.set(id, message);
    this.#draw(true);
    this.#sending = this.#sending
      .then(() => askHost("PUT", `messages/${id}`, { thread, text }))
      .catch((error) => {
        if (this.#outbox.has(id)) this.#outbox.set(id, { ...message, fault: error.message });
        this.#draw();
      });
  }

  #connect(onLoaded) {
    const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/messages`);
    socket.onclose = () => setTimeout(() => this.#connect(onLoaded), RECONNECT_MS);
    socket.onmessage = ({ data }) => {
      for (const message of JSON.parse(data)) {
        this.#stored.set(message.id, message);
        this.#outbox.delete(message.id);
      }
      this.#draw();
      onLoaded();
      this.onChange();
    };
  }

  // Somebody who has scrolled up, or is away, stays where they are, and keeps their selection.
  #draw(toEnd = this.isAtEnd && this.isSeen()) {
    const list = $("#messages"), all = [...this.#stored.values(), ...this.#outbox.values()];
    const rows = all.filter(({ thread }) => thread === this.thread).map((message) => {
      if (!this.#rows.has(message)) this.#rows.set(message, this.#row(message));
      return this.#rows.get(message);
    });
    rows.forEach((row, index) => {
      const held = list.children[index];
      if (held !== row) held ? held.replaceWith(row) : list.append(row);
    });
    while (list.children.length > rows.length) list.lastChild.remove();
    if (toEnd) list.scrollTop = list.scrollHeight;
    this.#wasAtEnd = this.isAtEnd;
  }

  #row(message) {
    const { author, text, seq } = message;
    const row = element("li", { className: author === this.me ? "own" : "" },
      element("b", {}, titled(author)),
      element("span", { className: text ? "text" : "note" }, text ?? "Deleted"),
      text && element("small", {}, ...this.#footer(message)));
    if (seq) row.dataset.seq = seq;
    return row;
  }

  #footer({ id, thread, seq, author, text, edited, fault }) {
    if (fault) return [`Not sent. ${fault}`, button("Retry", () => this.send(text, id, thread))];
    if (!seq) return ["Sending…"];
    const edit = async () => {
      const changed = prompt("Edit the message", text);
      if (changed !== null) await askHost("PATCH", `messages/${id}`, { text: changed });
    };
    const remove = () => askHost("DELETE", `messages/${id}`);
    const actions = [button("Edit", () => attempt(edit)), button("Delete", () => attempt(remove))];
    return [edited && "Edited", ...(author === this.me ? actions : [])];
  }
}
