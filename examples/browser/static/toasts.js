// One toast for each thread. Its time runs only while the person can see it.

import { $, button, element } from "./dom.js";

const SEEN_SECONDS = 8;

export class Toasts {
  #byThread = new Map();

  constructor({ isSeen, onOpen }) {
    this.onOpen = onOpen;
    setInterval(() => isSeen() && this.closeIf((toast) => ++toast.seen > SEEN_SECONDS), 1000);
  }

  show(frame, title, body) {
    const thread = frame.thread_id, toast = this.#byThread.get(thread) ?? this.#add(thread);
    Object.assign(toast, { frame, seen: 0, shownAt: performance.now() });
    toast.node.querySelector("b").textContent = title;
    toast.node.querySelector("span").textContent = body;
  }

  // A toast follows an edit of the message that it quotes.
  reword(messageId, text) {
    for (const { frame, node } of this.#byThread.values()) {
      if (frame.message_id === messageId && frame.count === 1) node.querySelector("span").textContent = text;
    }
  }

  closeIf(test) {
    for (const [thread, toast] of this.#byThread) {
      if (!test(toast)) continue;
      toast.node.remove();
      this.#byThread.delete(thread);
    }
  }

  #add(thread) {
    const close = () => this.closeIf(({ frame }) => frame.thread_id === thread);
    const text = element("button", { onclick: () => (close(), this.onOpen(thread)) }, element("b"), element("span"));
    const cross = Object.assign(button("×", close), { ariaLabel: "Close" });
    const toast = { node: element("div", { className: "toast" }, text, cross) };
    $("#toasts").append(toast.node);
    this.#byThread.set(thread, toast);
    return toast;
  }
}
