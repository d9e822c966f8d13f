"""The frames that Tocsin writes itself, as read by another HTTP/2 implementation."""

import pytest
from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection

from tocsin.connectors.apns.connection import Http2


@pytest.mark.parametrize("path_bytes", [10, 20_000, 50_000])
def test_a_request_arrives_whole_and_spends_its_window(path_bytes):
    client, server = Http2(client_side=True), H2Connection(H2Configuration(client_side=False))
    client.initiate_connection()
    server.initiate_connection()
    headers = [
        (b":method", b"POST"),
        (b":scheme", b"https"),
        (b":authority", b"localhost"),
        (b":path", b"/" + b"~" * path_bytes),
    ]
    window = client.outbound_flow_control_window

    assert client.open_request(1, [(*header, True) for header in headers], b"body") == b""
    *_, request, data, end = server.receive_data(client.data_to_send())

    assert (request.headers, data.data, type(end)) == (headers, b"body", events.StreamEnded)
    assert client.outbound_flow_control_window == window - 4
    assert client.open_request(3, [(*header, True) for header in headers], b"x" * window)
