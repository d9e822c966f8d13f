"""Packing events into few Kafka records."""

from collections.abc import Iterable, Iterator

import msgspec

RECORD_BYTES = 256 * 1024
# Only a text with more brackets than this can be nested deeply enough to exhaust a parser.
_HARMLESS_BRACKETS = 200

_skim = msgspec.json.Decoder(msgspec.Raw).decode


def pack_events(rows: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
    """(workspace, record) pairs that keep each workspace's order and each event's bytes."""
    by_workspace: dict[str, list[bytes]] = {}
    for workspace, body in rows:
        by_workspace.setdefault(workspace, []).append(body)
    for workspace, bodies in by_workspace.items():
        for run in _runs(bodies):
            yield workspace, run[0] if len(run) == 1 else b"[%b]" % b",".join(run)


def _runs(bodies: list[bytes]) -> Iterator[list[bytes]]:
    run: list[bytes] = []
    size = 1
    for body in bodies:
        # A bad row gets its own record, or it would make dead letters of its whole array.
        cost = len(body) + 1 if _is_one_object(body) else RECORD_BYTES
        if run and size + cost > RECORD_BYTES:
            yield run
            run, size = [], 1
        run.append(body)
        size += cost
    yield run


def _is_one_object(body: bytes) -> bool:
    if body[:1] != b"{" or body[-1:] != b"}":
        return False
    if len(body) > _HARMLESS_BRACKETS and body.count(b"{") + body.count(b"[") > _HARMLESS_BRACKETS:
        return False
    try:
        _skim(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return False
    return True
