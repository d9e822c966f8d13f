"""Removing an erased person from earlier events, without changing the result for anybody else.

The rules treat all IDs alike. So the person's ID is replaced by a hash, called its stand-in. That
happens in the erasure too, which then removes the stand-in from the state. In addition:

- An event that concerns only the person is replaced by one that does nothing and has the same ID.
- An event of theirs that also affects others keeps only its type's `outlives_erasure` fields.
- What they wrote, or what was written for them alone, loses its preview and its routing.
- An event that is invalid, or of an unknown type, is emptied if their ID is a word in it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tocsin.connectors.postgres.erasures import Erasure
from tocsin.connectors.postgres.scanning import RowLocation
from tocsin.recovery.postgres.selection import digest_of, parse_with_any
from tocsin.schemas import events
from tocsin.schemas.envelope import (
    DEFAULT_WORKSPACE,
    MAX_EVENT_BYTES,
    Envelope,
    Event,
    decode_event,
    split_batch,
)
from tocsin.schemas.errors import InvalidEvent
from tocsin.schemas.event_data import MANY_PEOPLE, ONE_PERSON
from tocsin.schemas.stand_ins import stand_in, token_stand_in
from tocsin.schemas.surrogates import encode_exactly, exact

_TEXTS = ("preview", "routing")
_EMPTIED = b'{"erased":true}'
_LONG_AGO = "2000-01-01T00:00:00Z"
# A Web Push registration is invalid without keys.
_NO_KEYS = {"p256dh": "erased", "auth": "erased"}
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|.)")
_ESCAPED = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


class _Reach(NamedTuple):
    """Which of a person's events one erasure applies to."""

    erasure: Erasure
    # Whether it applies to the facts that workspaces share. With shared accounts, those stay until
    # the person is erased in their last workspace.
    has_shared: bool
    # Whether nothing of the person remains, so that their ID can be removed from the erasure too.
    is_whole: bool
    # Whether this is the erasure in their last workspace, which applies to the shared facts of
    # every workspace.
    is_last: bool = False

    def covers(
        self, location: RowLocation, workspace: str | None, data: events.EventData | None
    ) -> bool:
        erasure, is_shared = self.erasure, data is not None and data.shared
        if location > erasure.location or (
            erasure.is_early and not (self.is_whole or location.is_saved)
        ):
            return False
        if isinstance(data, events.UserErased):
            return self.is_whole and workspace == erasure.workspace
        if workspace in (None, erasure.workspace):
            return self.has_shared or not is_shared
        return is_shared and self.is_last


class Scrub:
    """One pass over the log. Call `survey` on every row before calling `cleaned` on any."""

    def __init__(self, erasures: Iterable[Erasure], *, shared_accounts: bool) -> None:
        self._shares = shared_accounts
        self._erasures: dict[str, list[Erasure]] = {}
        for each in erasures:
            self._erasures.setdefault(each.user_id, []).append(each)
        # Look for stand-ins too, because an interrupted pass may have replaced the ID in some rows.
        self._ids = {name: each for each in self._erasures for name in (each, stand_in(each))}
        # The author of each message that one of these people wrote, by workspace and message ID.
        self._authors: dict[tuple[str, str], str] = {}
        # For each erasure and workspace, looking only at events up to the erasure: the place of the
        # last event that put the person in the workspace (False), and of the last that erased them
        # (True).
        self._tenures: dict[bytes, dict[str, dict[bool, RowLocation]]] = {}
        self._reaches: dict[str, list[_Reach]] = {}

    @property
    def names(self) -> list[str]:
        """The IDs and stand-ins to search for. `survey` can skip a row that contains none."""
        return list(self._ids)

    @property
    def texts(self) -> list[str]:
        """The texts to search for. `cleaned` can skip a row that contains none.

        The type of edits is among them, because an edit does not name the message's author.
        """
        return [*self._erasures, *([events.MessageUpdated.type] if self._authors else [])]

    @property
    def whole(self) -> list[bytes]:
        """The digests of the erasures that leave nothing of the person."""
        reaches = (each for user_id in self._erasures for each in self._reaches_of(user_id))
        return [each.erasure.digest for each in reaches if each.is_whole]

    def survey(self, location: RowLocation, body: bytes) -> None:
        for event in filter(None, map(parse_with_any, split_batch(body))):
            data = event.data
            assert data is not None
            if isinstance(data, events.MessageCreated) and data.author_id in self._ids:
                self._authors[event.workspace, data.message_id] = self._ids[data.author_id]
            is_end = isinstance(data, events.UserErased)
            if self._shares and (is_end or not data.takes_away):
                people = {self._ids[name] for name in data.people() if name in self._ids}
                for erasure in (each for name in people for each in self._erasures[name]):
                    if location <= erasure.location:
                        tenures = self._tenures.setdefault(erasure.digest, {})
                        tenure = tenures.setdefault(event.workspace, {})
                        tenure[is_end] = max(location, tenure.get(is_end, location))

    def cleaned(self, location: RowLocation, body: bytes) -> bytes:
        """The body without the erased people, or the same bytes if there is nothing to remove."""
        before = split_batch(body)
        after = [self._cleaned(location, raw) for raw in before]
        if after == before:
            return body
        return after[0] if before == [body] else b"[%b]" % b",".join(after)

    def _reaches_of(self, user_id: str) -> list[_Reach]:
        if user_id not in self._reaches:
            self._reaches[user_id] = list(self._reach(self._erasures[user_id]))
        return self._reaches[user_id]

    def _reach(self, erasures: Sequence[Erasure]) -> Iterator[_Reach]:
        for each in erasures:
            if self._shares:
                ends = [other for other in erasures if not other.done and self._is_last(other)]
            else:
                ends = [other for other in erasures if other.workspace == each.workspace]
            ends = [other for other in ends if other.location >= each.location]
            is_whole = any(not other.is_early for other in ends)
            yield _Reach(each, bool(ends), is_whole, self._shares and each in ends)

    def _is_last(self, erasure: Erasure) -> bool:
        tenures = self._tenures.get(erasure.digest, {}).values()
        return all(
            True in tenure and tenure[True] >= tenure.get(False, tenure[True]) for tenure in tenures
        )

    def _covers(
        self,
        user_id: str,
        location: RowLocation,
        workspace: str | None,
        data: events.EventData | None,
    ) -> bool:
        reaches = self._reaches_of(user_id) if user_id in self._erasures else ()
        return any(each.covers(location, workspace, data) for each in reaches)

    def _cleaned(self, location: RowLocation, raw: bytes) -> bytes:
        if (event := parse_with_any(raw)) is None or (data := event.data) is None:
            return _EMPTIED if self._is_spoken_of(raw, location, _workspace_of(raw), None) else raw
        gone = {
            name for name in named_in(data) if self._covers(name, location, event.workspace, data)
        }
        if isinstance(data, events.UserErased) and data.user_id in self._erasures:
            # A duplicate of the erasure may lie later in the log, so match it by its digest.
            digest, reaches = digest_of(event), self._reaches_of(data.user_id)
            gone |= {data.user_id for r in reaches if r.is_whole and r.erasure.digest == digest}
        is_their_edit = isinstance(data, events.MessageUpdated) and self._covers(
            self._authors.get((event.workspace, data.message_id), ""),
            location,
            event.workspace,
            data,
        )
        document = exact(decode_event(raw))
        known = _only(document, Envelope.model_fields)
        known["data"] = _only(document["data"], type(data).model_fields)
        if gone or (is_their_edit and "preview" in known["data"]):
            return _without(event, known, gone, is_their_edit, self._shares)
        # The engine ignores unknown members, but they may well have the person's ID.
        unknown = [_only(document, document.keys() - known.keys() - {"specversion"})]
        unknown.append(_only(document["data"], document["data"].keys() - known["data"].keys()))
        values = encode_exactly([list(each.values()) for each in unknown])
        if any(unknown) and self._is_spoken_of(values, location, event.workspace, data):
            return encode_exactly(known)
        return raw

    def _is_spoken_of(
        self,
        raw: bytes,
        location: RowLocation,
        workspace: str | None,
        data: events.EventData | None,
    ) -> bool:
        written = raw.decode(errors="replace")
        unescaped = _ESCAPE.sub(_unescaped, written).encode("utf-16", "surrogatepass")
        text = f"{written} {unescaped.decode('utf-16', 'replace')}"
        return any(
            user_id in text
            and re.search(rf"(?<![^\W_]){re.escape(user_id)}(?![^\W_])", text)
            and self._covers(user_id, location, workspace, data)
            for user_id in self._erasures
        )


def named_in(data: events.EventData) -> list[str]:
    muted = isinstance(data, events.NotificationPrefUpdated) and data.scope == "author"
    return data.people(with_mentioned=True) + ([data.__dict__["scope_id"]] if muted else [])


def _without(
    event: Event, document: dict[str, Any], gone: set[str], is_their_edit: bool, shares: bool
) -> bytes:
    data = event.data
    assert data is not None
    read, given = data.__dict__, document["data"]
    is_theirs = read.get("user_id") in gone
    told = (
        None
        if data.lasting or read.get("group_ids") or read.get("audience")
        else read.get("user_ids")
    )
    is_only_for_them = bool(told and gone.issuperset(told))
    # A request with actions is kept, even if it was only for the erased. A question takes its ID
    # from its first request, and later requests may ask other people. Its planned time is kept too,
    # since that decides whether their answer counted.
    is_of_question = read.get("actions") or isinstance(data, events.QuestionPlanned)
    if (is_theirs and not data.outlives_erasure) or (is_only_for_them and not is_of_question):
        # Replace the event by one that does nothing. The router refuses an event that takes
        # something away if it is the workspace's first, so the replacement must be of the same
        # sort.
        blank = events.GroupMembersRemoved if data.takes_away else events.GroupMembersAdded
        nothing: dict[str, object] = {"group_id": "erased", "user_ids": []}
        if shares and not data.takes_away:
            # The event put the person in the workspace, and the replacement must do so too. That
            # decides which erasure ends their shared account.
            nothing |= {"user_ids": sorted(map(stand_in, gone)), "expires_at": _LONG_AGO}
        return encode_exactly(document | {"type": blank.type, "data": nothing})
    if is_theirs:
        given = _only(given, data.outlives_erasure)
        given |= {"keys": _NO_KEYS} if "keys" in given else {}
        given |= {"token": token_stand_in(read["token"])} if "token" in given else {}
        given |= {"device_id": stand_in(read["device_id"])} if "device_id" in given else {}
    alone = [name for name in ONE_PERSON if read.get(name) in gone]
    if alone or is_their_edit or is_only_for_them:
        given = _only(given, given.keys() - set(_TEXTS))
    if read.get("scope") == "author" and read["scope_id"] in gone:
        alone.append("scope_id")
    given |= {name: stand_in(read[name]) for name in alone}
    lists = [name for name in MANY_PEOPLE if not gone.isdisjoint(read.get(name) or ())]
    replaced = {name: [stand_in(u) if u in gone else u for u in read[name]] for name in lists}
    if len(raw := encode_exactly(document | {"data": given | replaced})) <= MAX_EVENT_BYTES:
        return raw
    # The stand-ins made the event too large. Drop the erased people and the texts instead, so that
    # the other people still get the event.
    removed = {name: [u for u in read[name] if u not in gone] for name in lists}
    return encode_exactly(document | {"data": _only(given, given.keys() - set(_TEXTS)) | removed})


def _only(members: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    wanted = set(names)
    return {name: value for name, value in members.items() if name in wanted and value is not None}


def _workspace_of(raw: bytes) -> str | None:
    """The event's workspace, or None if it is unreadable and so could be any."""
    with suppress(InvalidEvent):
        found = decode_event(raw).get("workspace", DEFAULT_WORKSPACE)
        return str(found) if found != "" and isinstance(found, str | int) else None
    return None


def _unescaped(found: re.Match[str]) -> str:
    code = found[0][1:]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)
