// Shows Tocsin's Web Push payload. See docs/payloads.md.

self.addEventListener("install", () => self.skipWaiting());
self.addEventListener("push", (event) => event.waitUntil(show(event.data.json())));
self.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(open(event.notification.data.thread_id));
});

async function show(push) {
  const shown = await self.registration.getNotifications();
  // Browsers insist that every push is shown, so a repeat replaces the first without a sound.
  const isRepeat = shown.some((notification) => notification.data?.nid === push.nid);
  const silent = push.quiet || isRepeat;
  await self.registration.showNotification(push.title ?? push.text, {
    body: push.count > 1 ? `${push.count} new messages` : push.body,
    tag: `${push.workspace}/${push.thread_id ?? push.nid}`,
    renotify: !silent,
    silent,
    data: push,
  });
  await navigator.setAppBadge?.(push.badge).catch(() => {});
}

async function open(threadId) {
  const windows = await self.clients.matchAll({ type: "window", includeUncontrolled: true });
  const own = windows.find((client) => client.url.startsWith(self.registration.scope));
  if (own) {
    own.postMessage({ thread_id: threadId });
    return own.focus();
  }
  return self.clients.openWindow(`./?${new URLSearchParams({ thread: threadId ?? "" })}`);
}
