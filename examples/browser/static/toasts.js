// One toast for each thread. It is drawn from what is unread now, so it follows edits, deletions and reads.

import { $, button, element, titled } from "./dom.js";

const SEEN_SECONDS = 8;

export class Toasts {
  #byThread = new Map();

  constructor(me, { isSeen, onOpen, unread }) {
    Object.assign(this, { me, onOpen, unread });
    // A toast's time runs only while the person can see it.
    setInterval(() => this.#byThread.forEach((toast, thread) => isSeen() && ++toast.seen > SEEN_SECONDS && this.#close(thread)), 1000);
  }

  add({ thread_id: thread, as_of }) {
    this.#close(thread);
    const text = element("button", { onclick: () => this.onOpen(thread) }, element("b"), element("span"));
    const cross = Object.assign(button("×", () => this.#close(thread)), { ariaLabel: "Close" });
    this.#byThread.set(thread, { as_of, seen: 0, node: element("div", { className: "toast" }, text, cross) });
  }

  draw(feedAsOf) {
    for (const [thread, { node, as_of }] of this.#byThread) {
      const unread = this.unread(thread), shown = unread.findLast(({ mentions }) => mentions.includes(this.me)) ?? unread.at(-1);
      // The feed may hear of a message a moment after its notification.
      if (!shown && feedAsOf > as_of) this.#close(thread);
      if (!shown) continue;
      node.querySelector("b").textContent = titled(shown.author) + (unread.length > 1 ? ` · ${unread.length} unread` : "");
      node.querySelector("span").textContent = shown.text;
      if (!node.isConnected) $("#toasts").append(node);
    }
  }

  #close(thread) {
    this.#byThread.get(thread)?.node.remove();
    this.#byThread.delete(thread);
  }
}
