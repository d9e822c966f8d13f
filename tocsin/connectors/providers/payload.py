"""Tocsin's own fields in a push, the same for every provider, and making them fit."""

import re
from bisect import bisect_left
from collections.abc import Callable
from hashlib import sha256
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tocsin.connectors.providers.port import NotSent
from tocsin.connectors.providers.sealing import seal, sealed_length
from tocsin.schemas.kinds import KINDS, LOC_KEYS, Kind
from tocsin.schemas.push import Answer, Button, Content, Push, Target
from tocsin.schemas.time import SECOND, wall_clock
from tocsin.text import cut

PAYLOAD_VERSION = 1
# The fields that the mode `full` adds to `id_only`, and that the mode `sealed` encrypts.
_PRIVATE = ("title", "subtitle", "body", "url", "routing", "channel_id", "author_id", "image")
_TAKEN_BACK = ("cleared_keys", "cleared_runs", "cleared_messages", "cleared_entries")
# This is more of a title than a lock screen shows. A longer title is cut before the body is.
_HEADING_CHARACTERS = 120
MAX_URL_CHARACTERS = 2000
_WEB_URL = re.compile(r"https?://[^\s/\\]\S*", re.IGNORECASE)
_URL_CHARACTERS = "%/:?#[]@!$&'()*+,;=~"


class Payload(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What an app receives. Absent fields are left out when it is encoded with msgspec."""

    v: int
    nid: str
    kind: Kind
    workspace: str
    badge: int
    total_badge: int | None = None
    thread_id: str | None = None
    message_id: str | None = None
    target_id: str | None = None
    collapse_key: str | None = None
    count: int | None = None
    quiet: bool | None = None
    loc_key: str | None = None
    text: str | None = None
    cleared: tuple[str, ...] | None = None
    cleared_todos: tuple[str, ...] | None = None
    cleared_messages: tuple[str, ...] | None = None
    cleared_keys: tuple[str, ...] | None = None
    cleared_runs: tuple[str, ...] | None = None
    title: str | None = None
    subtitle: str | None = None
    body: str | None = None
    url: str | None = None
    routing: dict[str, str | int | float | bool] | None = None
    channel_id: str | None = None
    author_id: str | None = None
    sealed: str | None = None
    unread: tuple[str, ...] | None = None
    open_todos: tuple[str, ...] | None = None
    as_of: int | None = None
    category: str | None = None
    actor_count: int | None = None
    actions: tuple[Button, ...] | None = None
    question_id: str | None = None
    image: str | None = None
    sound: str | None = None
    android_channel: str | None = None
    cleared_entries: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        return f"Payload(nid={self.nid!r})"


def fit_payload(
    target: Target, push: Push, encode: Callable[[Payload], bytes], limit: int
) -> bytes:
    """Encode as much of the push as the target's mode allows and `limit` bytes can hold."""
    payload = _whole(target, push)
    if target.payload_mode == "sealed":
        encoded = encode(_sealed(payload, target, lambda each: len(encode(each)) <= limit))
    elif len(encoded := encode(payload)) > limit:
        encoded = encode(_shortened(payload, lambda each: len(encode(each)) <= limit))
    if len(encoded) > limit:
        raise NotSent(Answer("program_error", detail="the IDs alone exceed the payload limit"))
    return encoded


def seconds_to_live(push: Push, ttl: int) -> int:
    """How long the provider may keep the push: `push.ttl`, but not past the event's expiry."""
    if push.expires_at is not None:
        ttl = max(0, min(ttl, push.expires_at - wall_clock()))
    return ttl // SECOND


def slot_digest(workspace: str, slot: str) -> str:
    """32 hex digits that stand for a slot. Workspaces never share one."""
    return sha256(f"{len(workspace)}:{workspace}{slot}".encode()).hexdigest()[:32]


def web_url(url: str | None) -> str | None:
    """The URL, escaped so that it is safe in markup. None if it is not HTTP(S), or is too long."""
    if url is None or not _WEB_URL.fullmatch(url):
        return None
    url = quote(url, _URL_CHARACTERS)
    return url if len(url) <= MAX_URL_CHARACTERS else None


def _whole(target: Target, push: Push) -> Payload:
    kind = push.kind
    if KINDS[kind].silent:
        return Payload(
            v=PAYLOAD_VERSION,
            nid=push.nid,
            kind=kind,
            workspace=push.workspace,
            badge=push.badge,
            total_badge=push.total_badge,
            cleared=push.cleared,
            cleared_todos=push.cleared_todos,
            cleared_messages=push.cleared_messages,
            cleared_keys=push.cleared_keys,
            cleared_runs=push.cleared_runs,
            cleared_entries=push.cleared_entries,
            unread=push.unread,
            open_todos=push.open_todos,
            thread_id=push.thread_id if push.replaces else None,
            collapse_key=push.collapse_key if push.replaces else None,
            quiet=True if push.replaces else None,
            text=(push.text or KINDS[kind].text) if push.replaces else None,
            as_of=push.as_of,
        )
    payload = Payload(
        v=PAYLOAD_VERSION,
        nid=push.nid,
        kind=kind,
        workspace=push.workspace,
        badge=push.badge,
        total_badge=push.total_badge,
        thread_id=push.thread_id,
        message_id=push.message_id,
        target_id=push.target_id,
        collapse_key=push.collapse_key,
        count=push.count,
        quiet=push.quiet,
        loc_key=LOC_KEYS[kind],
        text=push.text or KINDS[kind].text,
        as_of=push.as_of,
        category=push.category,
        actor_count=push.actor_count,
        actions=push.actions,
        question_id=push.question_id,
        sound=push.sound,
        android_channel=push.android_channel,
    )
    if target.payload_mode == "id_only":
        return _unlabelled(payload)
    content = push.content or Content()
    return replace(
        payload,
        title=content.title or None,
        subtitle=content.subtitle or None,
        body=content.body or None,
        url=content.url or None,
        routing=content.routing or None,
        channel_id=push.channel_id,
        author_id=push.author_id,
        image=content.image,
    )


def _unlabelled(payload: Payload) -> Payload:
    if payload.actions is None:
        return payload
    return replace(payload, actions=tuple(replace(each, label=None) for each in payload.actions))


def _sealed(payload: Payload, target: Target, fits: Callable[[Payload], bool]) -> Payload:
    def fits_sealed(each: Payload) -> bool:
        return fits(_concealed(each, lambda plaintext: "A" * sealed_length(plaintext)))

    if not fits_sealed(payload):
        payload = _shortened(payload, fits_sealed)
    return _concealed(payload, lambda plaintext: seal(plaintext, target.seal or "", payload.nid))


def _concealed(payload: Payload, conceal: Callable[[bytes], str | None]) -> Payload:
    private = {name: value for name in _PRIVATE if (value := getattr(payload, name)) is not None}
    outside = replace(_unlabelled(payload), **dict.fromkeys(private))
    if outside.actions != payload.actions:
        private["actions"] = payload.actions
    return replace(outside, sealed=conceal(msgspec.json.encode(private))) if private else payload


def _shortened(payload: Payload, fits: Callable[[Payload], bool]) -> Payload:
    if KINDS[payload.kind].silent:
        # Drop lists until the sync fits. Without `cleared`, the app asks the server. Of the lists
        # that withdraw something, `cleared_keys` gets room first, because it ends calls.
        if fits(payload := replace(payload, unread=None, open_todos=None)):
            return payload
        kept = replace(payload, cleared=None, cleared_todos=None, **dict.fromkeys(_TAKEN_BACK))
        for name in _TAKEN_BACK:
            if fits(more := replace(kept, **{name: getattr(payload, name)})):
                kept = more
        return kept if fits(kept) else _with_longest(kept, "text", fits)
    if payload.image is not None and fits(payload := replace(payload, image=None)):
        return payload
    # The URL and the routing are kept whole or dropped. Half of either would send the app to the
    # wrong place.
    textless = replace(payload, title=None, subtitle=None, body=None)
    if not fits(textless):
        options = (replace(textless, routing=None), replace(textless, url=None))
        kept = next(filter(fits, options), replace(textless, routing=None, url=None))
        payload = replace(payload, url=kept.url, routing=kept.routing)
        if fits(payload):
            return payload
    payload = replace(
        payload,
        title=_cut(payload.title, _HEADING_CHARACTERS),
        subtitle=_cut(payload.subtitle, _HEADING_CHARACTERS),
    )
    for field in ("body", "subtitle", "title"):
        if fits(payload):
            break
        payload = _with_longest(payload, field, fits)
    if fits(payload):
        return payload
    # As a last resort, drop all but the notification's IDs, and cut `text`, which may be a long
    # translation.
    payload = replace(_unlabelled(payload), channel_id=None, author_id=None)
    return payload if fits(payload) else _with_longest(payload, "text", fits)


def _with_longest(payload: Payload, field: str, fits: Callable[[Payload], bool]) -> Payload:
    text: str = getattr(payload, field) or ""

    def keeping(characters: int) -> Payload:
        return replace(payload, **{field: _cut(text, characters)})

    first_too_long = bisect_left(range(len(text)), True, key=lambda n: not fits(keeping(n)))
    return keeping(first_too_long - 1)


def _cut(text: str | None, characters: int) -> str | None:
    if not text or characters <= 0:
        return None
    return text if len(text) <= characters else cut(text, characters) + "…"
