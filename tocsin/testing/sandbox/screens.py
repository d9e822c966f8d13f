"""What a device does with a push: iOS by itself, and an app that follows docs/payloads.md."""

from dataclasses import dataclass, field
from typing import Any

from tocsin.schemas.kinds import KINDS

Fields = dict[str, Any]
_LISTS = {
    "cleared": "thread_id",
    "cleared_todos": "target_id",
    "cleared_messages": "message_id",
    "cleared_keys": "collapse_key",
}


@dataclass(frozen=True, slots=True)
class Notification:
    """One entry of a phone's list."""

    title: str | None
    subtitle: str | None
    body: str | None
    sound: bool
    # Tocsin's own fields, including the decrypted ones from `sealed`.
    payload: Fields = field(repr=False)
    # On iOS only.
    category: str | None = None
    interruption_level: str | None = None


class Screen:
    def __init__(self) -> None:
        # By collapse ID or tag, oldest first.
        self.shown: dict[object, Notification] = {}
        self.badge = 0

    def _show(self, tag: object, notification: Notification) -> None:
        self.shown.pop(tag, None)
        self.shown[tag] = notification


class AppleScreen(Screen):
    """An iPhone's screen. iOS obeys `aps` in arrival order, and an extension only unseals."""

    def take(self, aps: Fields, collapse_id: str | None, push: Fields) -> None:
        self.badge = aps.get("badge", self.badge)
        if alert := aps.get("alert"):
            # The app's own string for a `loc-key` is taken to be Tocsin's.
            texts = {"body": push.get("text")} | alert
            if aps.get("mutable-content") and "sealed" in push:
                texts |= push
            notification = Notification(
                texts.get("title"),
                texts.get("subtitle"),
                texts.get("body"),
                "sound" in aps,
                push,
                aps.get("category"),
                aps.get("interruption-level", "active"),
            )
            self._show(collapse_id or object(), notification)


class AppScreen(Screen):
    """The screen of an Android app or a service worker."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()
        # The newest `as_of` and its badge, for each workspace. The key None has the total.
        self._badges: dict[str | None, tuple[int, int]] = {}
        self._syncs: list[Fields] = []

    def take(self, push: Fields) -> None:
        if push["nid"] in self._seen:
            return
        self._seen.add(push["nid"])
        scope = None if "total_badge" in push else push["workspace"]
        if push["as_of"] >= self._badges.get(scope, (0, 0))[0]:
            self._badges[scope] = push["as_of"], push["badge" if scope else "total_badge"]
            self.badge = sum(badge for _, badge in self._badges.values())
        # Only a browser gets a sync with a text, which it shows in place of the withdrawn
        # notification.
        if push["kind"] == "sync" and "text" not in push:
            self._syncs.append(push)
            self.shown = {t: n for t, n in self.shown.items() if not _removes(push, n.payload)}
            return
        tag = push["workspace"], push.get("thread_id") or push.get("collapse_key") or push["nid"]
        is_older = tag in self.shown and push["as_of"] < self.shown[tag].payload["as_of"]
        if not is_older and not any(_removes(sync, push) for sync in self._syncs):
            body = push.get("body", push["text"])
            texts = push.get("title"), push.get("subtitle"), body
            self._show(tag, Notification(*texts, not push["quiet"], push))


def _removes(sync: Fields, push: Fields) -> bool:
    if sync["workspace"] != push["workspace"] or sync["as_of"] <= push["as_of"]:
        return False
    traits = KINDS[push["kind"]]
    if "unread" in sync and traits.chat and push["thread_id"] not in sync["unread"]:
        return True
    if "open_todos" in sync and traits.todo and push["target_id"] not in sync["open_todos"]:
        return True
    if push["kind"] == "input_needed" and push["target_id"] in sync.get("cleared_runs", ()):
        return True
    key = f"key:{push['collapse_key']}" if "collapse_key" in push else f"nid:{push['nid']}"
    if key in sync.get("cleared_entries", ()):
        return True
    return any(push.get(name) in sync.get(listed, ()) for listed, name in _LISTS.items())
