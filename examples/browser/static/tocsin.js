// A client of Tocsin's live gateway and device API. See docs/gateway.md.

const PING_MS = 30_000;
// Of a tab that has not said goodbye, and has not reported for this long, nothing counts.
const TAB_SILENCE_MS = 15_000;
const READS_TO_REPEAT = 20;
const ACCESS_ENDED = 4403;
const REPLACED = 4409;

export class Tocsin {
  #socket = null;
  #authenticated = false;
  #caughtUp = false;
  #focus = [];
  #idle = false;
  // What each of the device's tabs last reported, this one included.
  #tabs = new Map();
  #tab = crypto.randomUUID();
  #channel;
  #recentReads = new Map();
  #failures = 0;
  #renewal = null;
  #repetition = null;

  // `device` is the same in all tabs whose tokens name one workspace, person and device.
  // getToken() asks the host application for a fresh JWT. The handlers are onStatus(text),
  // onBadge(number), onNotification(frame) and onPreferences(what changed).
  constructor({ url, device, getToken, ...handlers }) {
    Object.assign(this, { url, getToken }, handlers);
    this.#channel = new BroadcastChannel(`tocsin/${device}`);
    this.#channel.onmessage = ({ data }) => {
      const isNew = !this.#tabs.has(data.tab), own = this.#tabs.get(this.#tab);
      this.#noteTab(data);
      if (isNew && own && !data.closed) this.#channel.postMessage(own);
    };
    addEventListener("pagehide", () => {
      this.#tabs.delete(this.#tab);
      this.#channel.postMessage({ tab: this.#tab, closed: true });
    });
    this.#connect();
  }

  // Call it once the page shows what it missed. Only then does this device stop getting pushes.
  ready() {
    if (!this.#caughtUp) this.#send({ type: "ready" });
    this.#caughtUp = true;
  }

  // Call it on each change, and every few seconds.
  report({ focus, idle }) {
    const own = { tab: this.#tab, focus, idle, at: Date.now() };
    this.#channel.postMessage(own);
    this.#noteTab(own);
  }

  // Tocsin goes by a device's newest connection, so each tab reports for them all.
  #noteTab(report) {
    this.#tabs.set(report.tab, report);
    for (const { tab, closed, at } of this.#tabs.values()) {
      if (closed || (tab !== this.#tab && Date.now() - at > TAB_SILENCE_MS)) this.#tabs.delete(tab);
    }
    const active = [...this.#tabs.values()].filter((tab) => !tab.idle), idle = !active.length;
    const focus = [...new Set(active.flatMap((tab) => tab.focus))].sort();
    if (JSON.stringify(focus) !== JSON.stringify(this.#focus)) {
      this.#send({ type: "focus", thread_ids: focus });
    }
    if (idle !== this.#idle) this.#send({ type: "idle", idle });
    this.#focus = focus;
    this.#idle = idle;
  }

  read(threadId, seq) {
    this.#recentReads.delete(threadId);
    this.#recentReads.set(threadId, seq);
    if (this.#recentReads.size > READS_TO_REPEAT) {
      this.#recentReads.delete(this.#recentReads.keys().next().value);
    }
    this.#send({ type: "read", thread_id: threadId, last_read_seq: seq });
  }

  // Its errors can be shown to the person. Their `cause` is for the developer.
  async request(method, path, body) {
    const fail = (text) => (cause) => { throw new Error(text, { cause }); };
    const token = await this.getToken().catch(fail("There is no connection."));
    const response = await fetch(`${this.url}/v1/me/${path}`, {
      method,
      headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
    }).catch(fail("There is no connection."));
    if (!response.ok) fail("That did not work. Please try again.")(await response.text());
    return response.status === 200 ? response.json() : null;
  }

  async #connect() {
    let token;
    try {
      token = await this.getToken();
    } catch {
      return this.#reconnect();
    }
    const socket = (this.#socket = new WebSocket(`${this.url.replace(/^http/, "ws")}/v1/live`));
    let heard = true;
    // A socket can die without a word, after a change of network for one.
    const watchdog = setInterval(() => {
      if (!heard) return ended({});
      heard = false;
      this.#send({ type: "ping" });
    }, PING_MS);
    const ended = ({ code }) => {
      socket.onclose = socket.onmessage = null;
      socket.close();
      clearInterval(watchdog);
      clearTimeout(this.#renewal);
      this.#authenticated = false;
      if (code === ACCESS_ENDED) this.onStatus("signed out");
      else if (code === REPLACED) this.onStatus("open elsewhere");
      else this.#reconnect();
    };
    socket.onopen = () =>
      socket.send(JSON.stringify({ type: "authenticate", token, platform: "web", acks: true }));
    socket.onmessage = ({ data }) => {
      heard = true;
      this.#receive(JSON.parse(data));
    };
    socket.onclose = ended;
  }

  #reconnect() {
    this.onStatus("reconnecting");
    const longest = Math.min(30_000, 500 * 2 ** this.#failures++);
    setTimeout(() => this.#connect(), longest * (0.5 + Math.random() / 2));
  }

  #receive(frame) {
    switch (frame.type) {
      case "authenticated":
        this.#authenticated = true;
        this.#failures = 0;
        this.#renewIn(frame.expires_in / 2);
        // Before `ready`, so that presence is right from its first moment.
        this.#send({ type: "focus", thread_ids: this.#focus });
        this.#send({ type: "idle", idle: this.#idle });
        this.#repeatReads();
        if (this.#caughtUp) this.#send({ type: "ready" });
        this.onBadge(frame.badge);
        return this.onStatus("connected");
      case "renewed":
        return this.#renewIn(frame.expires_in / 2);
      case "notification.created":
        this.onBadge(frame.badge);
        this.onNotification(frame);
        return this.#send({ type: "ack", nid: frame.nid });
      case "badge.updated":
        return this.onBadge(frame.badge);
      case "preferences.updated":
        return this.onPreferences(frame.changed);
      case "error":
        if (frame.code !== "unavailable") console.error("Tocsin:", frame.detail);
        else if (frame.frame === "renew") this.#renewIn(3);
        else {
          clearTimeout(this.#repetition);
          this.#repetition = setTimeout(() => this.#repeatReads(), 3000);
        }
    }
  }

  // A read position never goes down, so repeating one is harmless.
  #repeatReads() {
    for (const [threadId, seq] of [...this.#recentReads]) this.read(threadId, seq);
  }

  #renewIn(seconds) {
    clearTimeout(this.#renewal);
    const renew = () =>
      this.getToken().then(
        (token) => this.#send({ type: "renew", token }),
        () => this.#renewIn(3),
      );
    this.#renewal = setTimeout(renew, Math.max(1, seconds) * 1000);
  }

  #send(frame) {
    if (this.#authenticated) this.#socket.send(JSON.stringify(frame));
  }
}
