"""Tocsin's own fields in a push, the same for every provider, and making them fit."""

from bisect import bisect_left
from collections.abc import Callable
from hashlib import sha256

from msgspec import Struct
from msgspec.structs import replace

from tocsin.connectors.providers.port import NotSent
from tocsin.schemas.kinds import KINDS, Kind
from tocsin.schemas.push import Answer, Push, Target
from tocsin.schemas.time import SECOND, wall_clock

PAYLOAD_VERSION = 1
_LOC_KEYS = {kind: f"TOCSIN_{kind.upper()}" for kind in KINDS}
# More than a lock screen shows of a title. A longer one gives way before the body does.
_HEADING_CHARACTERS = 120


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
    title: str | None = None
    subtitle: str | None = None
    body: str | None = None
    url: str | None = None
    routing: dict[str, str | int | float | bool] | None = None

    def __repr__(self) -> str:
        return f"Payload(nid={self.nid!r})"


def fit_payload(
    target: Target, push: Push, encode: Callable[[Payload], bytes], limit: int
) -> bytes:
    """Encode as much of the push as the target's mode allows and `limit` bytes can hold."""
    payload = _whole(target, push)
    encoded = encode(payload)
    if len(encoded) > limit:
        encoded = encode(_shortened(payload, lambda shorter: len(encode(shorter)) <= limit))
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
        loc_key=_LOC_KEYS[kind],
        text=KINDS[kind].text,
    )
    if target.payload_mode != "full" or (content := push.content) is None:
        return payload
    return replace(
        payload,
        title=content.title or None,
        subtitle=content.subtitle or None,
        body=content.body or None,
        url=content.url or None,
        routing=content.routing or None,
    )


def _shortened(payload: Payload, fits: Callable[[Payload], bool]) -> Payload:
    if KINDS[payload.kind].silent:
        # The absence of `cleared` tells the app to ask. Keys go last, as they end calls.
        short = replace(payload, cleared=None, cleared_todos=None)
        lists = (short, replace(short, cleared_messages=None), replace(short, cleared_keys=None))
        return next(filter(fits, lists), replace(short, cleared_messages=None, cleared_keys=None))
    # Half a URL or half the routing keys would send the app to the wrong place.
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
    return payload


def _with_longest(payload: Payload, field: str, fits: Callable[[Payload], bool]) -> Payload:
    text: str = getattr(payload, field) or ""

    def keeping(characters: int) -> Payload:
        return replace(payload, **{field: _cut(text, characters)})

    first_too_long = bisect_left(range(len(text)), True, key=lambda n: not fits(keeping(n)))
    return keeping(first_too_long - 1)


def _cut(text: str | None, characters: int) -> str | None:
    if not text or characters <= 0:
        return None
    return text if len(text) <= characters else text[:characters] + "…"
