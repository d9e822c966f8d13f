"""A push as APNs wants it: headers and body."""

from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from tocsin.connectors.providers.apns.connection import Field
from tocsin.connectors.providers.apple import MAX_PAYLOAD_BYTES, aps_of, handling_of
from tocsin.connectors.providers.payload import Payload, fit_payload
from tocsin.schemas.push import Push, Target

_encode = msgspec.json.Encoder().encode


def build_request(
    target: Target, push: Push, *, topic: str, ttl: int, time_sensitive: bool
) -> tuple[list[Field], bytes]:
    priority, expiration, group = handling_of(push, ttl)
    # Apple asks that values which never repeat stay out of the HPACK table.
    fields = [
        (b":path", b"/3/device/" + _path_segment(target.token).encode(), True),
        (b"apns-topic", topic.encode(), False),
        (b"apns-push-type", b"alert", False),
        (b"apns-priority", b"%d" % priority, False),
        (b"apns-expiration", b"%d" % expiration, True),
        (b"apns-id", push.nid.encode(), True),
    ]
    if group is not None:
        fields.append((b"apns-collapse-id", group.encode(), True))

    def encode(payload: Payload) -> bytes:
        aps = aps_of(push, payload, group, time_sensitive)
        if payload.title or payload.subtitle or payload.body:
            # Leave these texts out of Tocsin's own fields. They are already in the alert, and space
            # is short.
            payload = replace(payload, title=None, subtitle=None, body=None)
        return _encode({"aps": aps, "tocsin": payload})

    return fields, fit_payload(target, push, encode, MAX_PAYLOAD_BYTES)


def _path_segment(token: str) -> str:
    if token.isascii() and token.isalnum():
        return token
    # Escape dots twice. A URL parser treats a segment of dots as a step up the path, even if they
    # are escaped once.
    return quote(token, safe="").replace(".", "%252E")
