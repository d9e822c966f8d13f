// Shows Tocsin's notifications, whether they were pushed or came from a hidden tab.
// It imports and exports nothing, so that both `importScripts` and `import` can load it.

(() => {
  const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));
  const CACHE = "tocsin", TIMEOUT_MS = 10_000, PAGE_MS = 2000;
  const RUN_KINDS = ["run_done", "run_failed", "input_needed"];

  /**
   * A payload, or a live notification in the same shape.
   * @typedef {{nid: string, kind: string, workspace: string, text: string, as_of: number, badge: number, total_badge?: number,
   *   quiet?: boolean, count?: number, key?: string, thread_id?: string, target_id?: string, collapse_key?: string,
   *   title?: string, subtitle?: string, body?: string, url?: string, image?: string,
   *   actions?: {id: string, label?: string}[], question_id?: string}} Push
   * @typedef {{key: string, read: boolean, text: string, count?: number, answer?: object, actions?: object[],
   *   preview?: Pick<Push, "title" | "subtitle" | "body" | "url" | "image">}} Entry
   * @typedef {{entries: Entry[], removed?: string[], isWhole?: boolean, as_of: number, badge: number, total_badge?: number}} Feed
   */

  /**
   * Each step looks at what is shown and then changes it, so they take turns. Even a look must wait:
   * Chromium forgets a notification that is on its way to the screen while anybody lists them.
   * @template T
   * @param {() => Promise<T>} step
   */
  const inTurn = (step) => navigator.locks.request("tocsin-notifications", step).catch(console.warn);

  worker.addEventListener("push", (event) => {
    const push = payloadOf(event);
    if (push) event.waitUntil(inTurn(() => show(push)).then(() => Promise.allSettled([report(push, "received"), tidy(push)])));
  });

  worker.addEventListener("message", (event) => {
    const { tocsin, push, workspace, feed, ...settings } = event.data ?? {};
    if (tocsin === "show") event.waitUntil(inTurn(() => show(push)));
    if (tocsin === "follow") event.waitUntil(inTurn(() => follow(workspace, feed)));
    if (tocsin === "configure") event.waitUntil(inTurn(() => configure(settings)));
  });

  worker.addEventListener("notificationclick", (event) => {
    /** @type {Push | undefined} */
    const push = event.notification.data;
    if (!push?.nid) return;
    event.notification.close();
    const key = keyOf(push), subject = push.collapse_key ? { collapse_key: push.collapse_key } : { run_id: push.target_id };
    const work = event.action
      ? [call("POST", "answers", { ...subject, question_id: push.question_id, action_id: event.action }, push).then(
          // Somebody else was first, or the answer did not arrive: the page shows how it stands.
          (verdict) => (verdict?.counted === false ? open(push) : null), () => open(push))]
      : [open(push), key && call("POST", "feed", { state: "read", keys: [key] }, push)];
    event.waitUntil(Promise.allSettled([...work, report(push, "opened")]));
  });

  worker.addEventListener("pushsubscriptionchange", (event) => event.waitUntil(subscribeAgain(event)));

  /** The application may get pushes of its own too. @param {PushEvent} event @returns {Push | undefined} */
  function payloadOf(event) {
    try {
      const push = event.data?.json();
      return push?.nid && push.workspace ? push : undefined;
    } catch {
      return undefined;
    }
  }

  /** Notifications about one subject replace each other. @param {Push} push */
  function tagOf({ workspace, kind, thread_id, collapse_key, target_id, nid }) {
    const slot = thread_id ? `thread:${thread_id}` : kind === "todo" ? `todo:${target_id}` : collapse_key ? `key:${collapse_key}` : nid;
    return `${workspace}/${slot}`;
  }

  /** Its entry in the feed. @param {Push} push */
  function keyOf({ key, kind, thread_id, collapse_key, target_id, nid }) {
    if (key || kind === "sync" || kind === "summary") return key;
    if (RUN_KINDS.includes(kind)) return `run:${target_id}`;
    return kind === "todo" ? `todo:${target_id}` : thread_id ? `thread:${thread_id}` : collapse_key ? `key:${collapse_key}` : `nid:${nid}`;
  }

  /** @param {Push} arrived */
  async function show(arrived) {
    const all = (await worker.registration.getNotifications()).filter(({ data }) => data?.nid);
    const shown = all.find(({ tag }) => tag === tagOf(arrived));
    // Browsers insist that every push is shown, so a repeat or a late one shows the newest again.
    const isStale = shown && (shown.data.nid === arrived.nid || shown.data.as_of > arrived.as_of);
    await raise(isStale ? shown.data : arrived, shown, Boolean(isStale || arrived.quiet));
    if (all.every(({ data }) => data.as_of <= arrived.as_of)) await setBadge(arrived);
  }

  /** @param {Push} push @param {Notification | undefined} replaced @param {boolean} silent */
  async function raise(push, replaced, silent) {
    // Safari does not replace a notification by its tag.
    replaced?.close();
    const count = (push.count ?? 1) > 1 ? ` (${push.count})` : "";
    const actions = (push.actions ?? []).flatMap(({ id, label }) => (label ? [{ action: id, title: label }] : []));
    // A question with some of its answers left out would mislead.
    const hasRoom = actions.length <= (/** @type {{maxActions?: number}} */ (Notification).maxActions ?? 0);
    const options = {
      body: [push.subtitle, push.body].filter(Boolean).join("\n"),
      tag: tagOf(push),
      data: push,
      silent,
      // Without it, a notification that reuses a tag makes no sound.
      renotify: !silent,
      ...(push.image?.startsWith("https:") && { image: push.image }),
      ...(actions.length > 0 && { requireInteraction: true, actions: hasRoom ? actions : [] }),
    };
    await worker.registration.showNotification((push.title ?? push.text) + count, options);
  }

  /** Closes what was read, answered or removed, and rewords what was edited. @param {string} workspace @param {Feed} feed @param {string} [sparedTag] */
  async function follow(workspace, feed, sparedTag) {
    for (const shown of await worker.registration.getNotifications()) {
      /** @type {Push | undefined} */
      const push = shown.data;
      if (push?.workspace !== workspace || push.as_of >= feed.as_of || shown.tag === sparedTag) continue;
      const key = keyOf(push), entry = feed.entries.find((each) => each.key === key);
      if (!key || feed.removed?.includes(key) || (entry ? entry.read : feed.isWhole)) {
        // A withdrawal has no entry. It was shown only because a push must show something.
        if (push.kind !== "summary") shown.close();
      } else if (entry) {
        const { title, subtitle, body, url, image } = entry.preview ?? {};
        const count = Math.min(entry.count ?? 1, push.count ?? 1);
        const isSame = [title, subtitle, body, count].join("\0") === [push.title, push.subtitle, push.body, push.count ?? 1].join("\0");
        if (!isSame) await raise({ ...push, title, subtitle, body, url, image, count, text: entry.text }, shown, true);
      }
    }
    await setBadge(feed);
  }

  /** A browser gets no push when something is read elsewhere, so each push is a chance to catch up. @param {Push} push */
  async function tidy(push) {
    const all = await inTurn(() => worker.registration.getNotifications());
    if (!all?.some(({ tag }) => tag !== tagOf(push))) return;
    const feed = await call("GET", "feed?limit=100", undefined, push);
    // The push that woke this worker must stay, or the browser shows a notice of its own.
    await inTurn(() => follow(push.workspace, feed, tagOf(push)));
  }

  /** @param {{badge: number, total_badge?: number}} counts */
  async function setBadge({ badge, total_badge }) {
    await navigator.setAppBadge?.(total_badge ?? badge).catch(() => {});
  }

  async function windows() {
    const all = await worker.clients.matchAll({ type: "window", includeUncontrolled: true });
    return all.filter(({ url }) => url.startsWith(worker.registration.scope));
  }

  /** @param {Push} push */
  async function open(push) {
    const { scope } = worker.registration, [page] = await windows();
    const given = push.url && URL.canParse(push.url, scope) ? new URL(push.url, scope).href : "";
    const url = /^https?:/.test(given) ? given : undefined;
    if (!page || (url && !url.startsWith(scope))) return worker.clients.openWindow(url ?? scope);
    page.postMessage({ tocsin: "open", scope, push: { ...push, url, key: keyOf(push) } });
    return page.focus();
  }

  /** @param {Push} push @param {"received" | "opened"} state */
  const report = (push, state) => call("POST", "receipts", { nid: push.nid, state }, push);

  /** @param {PushSubscriptionChangeEvent} event */
  async function subscribeAgain({ oldSubscription, newSubscription }) {
    const subscription = newSubscription ?? (oldSubscription && (await worker.registration.pushManager.subscribe(oldSubscription.options)));
    if (!subscription) return;
    const { endpoint, keys } = subscription.toJSON();
    await call("POST", "registrations", { platform: "web", provider: "webpush", payload_mode: "full", token: endpoint, keys });
  }

  const settingsUrl = () => `${worker.registration.scope}tocsin-settings`;

  /** A worker is stopped between events, so it stores where Tocsin is. It stores no token. @param {object} settings */
  async function configure(settings) {
    await (await caches.open(CACHE)).put(settingsUrl(), Response.json(settings));
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   * @param {Push} [about] With shared accounts it may be of another workspace than the page's token.
   */
  async function call(method, path, body, about) {
    const { url, tokenUrl, identity } = await (await (await caches.open(CACHE)).match(settingsUrl()))?.json();
    if (about && about.workspace !== identity.workspace) throw new Error("the page has no token for this workspace");
    const token = tokenUrl ? await fetchToken(tokenUrl) : await askPageForToken();
    const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
    const response = await fetch(`${url}/v1/me/${path}`, { method, headers, body: body && JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(`Tocsin answered ${response.status}`);
    return JSON.parse((await response.text()) || "null");
  }

  /** @param {string} tokenUrl */
  async function fetchToken(tokenUrl) {
    const response = await fetch(tokenUrl, { credentials: "include", cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
    if (!response.ok) throw new Error(`the tokenUrl answered ${response.status}`);
    const text = (await response.text()).trim();
    return text.startsWith("{") ? JSON.parse(text).token : text;
  }

  async function askPageForToken() {
    const pages = await windows();
    return new Promise((resolve, reject) => {
      setTimeout(() => reject(new Error("no open page gave a token")), pages.length && PAGE_MS);
      for (const page of pages) {
        const { port1, port2 } = new MessageChannel();
        port1.onmessage = ({ data }) => resolve(data);
        page.postMessage({ tocsin: "token", scope: worker.registration.scope }, [port2]);
      }
    });
  }
})();
