"""Faults of the connection: no hang, no leak and no hidden second request."""

import asyncio
import gc
import socket
from collections import Counter
from urllib.parse import urlsplit

import pytest

from tests.providers.support import a_push, a_target, results, send_all, until, until_accepted
from tocsin.connectors.providers import http
from tocsin.connectors.providers.apns import connection
from tocsin.testing.sandbox.nghttpd import nghttpd


def targets(sandbox, provider, count):
    return [a_target(sandbox, provider) for _ in range(count)]


def assert_sent_at_most_once(sandbox):
    assert set(Counter(record.nid for record in sandbox.received).values()) == {1}


def open_streams(sandbox, provider):
    return sum(len(server._streams) for server in list(sandbox._stages[provider].connections))


async def hung_requests(sandbox, providers, provider, count):
    await until_accepted(providers, a_target(sandbox, provider))
    sandbox.hang(provider)
    before = len(sandbox.received)
    sending = asyncio.create_task(send_all(providers, targets(sandbox, provider, count)))
    await until(lambda: len(sandbox.received) == before + count)
    return sending


async def test_5000_error_replies_on_one_connection(sandbox, connect):
    providers = await connect("apns", {"push.max_concurrent_requests": 100})
    await until_accepted(providers, a_target(sandbox, "apns"))
    sandbox.answer("apns", "disable")
    assert results(await send_all(providers, targets(sandbox, "apns", 5000))) == {"disable"}
    assert {record.connection for record in sandbox.received} == {1}
    gc.collect()
    kept = [thing for thing in gc.get_objects() if type(thing) is connection.Exchange]
    assert not kept


async def test_a_hung_request_on_a_retired_connection_still_ends(sandbox, connect):
    providers = await connect("apns", {"apns.timeout": "1s"})
    sending = await hung_requests(sandbox, providers, "apns", 5)
    sandbox.goaway("apns")
    assert {answer.detail for answer in await sending} == {"no answer in time"}


async def test_a_cold_burst_keeps_to_the_stream_limit(sandbox, connect, provider, monkeypatch):
    # If the first request is slow, the others stop waiting for it and open their own connections.
    monkeypatch.setattr(http, "_OPENING_SECONDS", 60)
    answers = await send_all(await connect(provider), targets(sandbox, provider, 300))
    assert results(answers) == {"accepted"}
    assert len(sandbox.received) == 300
    stage = sandbox._stages[provider]
    assert stage.refused_streams == 0
    assert stage.opened <= 3


async def test_answers_that_follow_a_goaway_still_count(sandbox, connect, provider):
    providers = await connect(provider)
    sending = await hung_requests(sandbox, providers, provider, 20)
    sandbox.goaway(provider)
    sandbox.restore()
    assert results(await sending) == {"accepted"}
    await until_accepted(providers, a_target(sandbox, provider))
    assert sandbox.received[-1].connection > 1
    assert_sent_at_most_once(sandbox)


@pytest.mark.parametrize("fault", ["goaway", "drop_connections"])
async def test_faults_in_mid_flood_end_every_request(sandbox, connect, provider, fault):
    def strike(record):
        if len(sandbox.received) in (60, 200):
            getattr(sandbox, fault)(provider)

    sandbox.on_push = strike
    providers = await connect(provider)
    answers = await send_all(providers, targets(sandbox, provider, 400))
    assert results(answers) <= {"accepted", "retry"}
    assert "no answer in time" not in {answer.detail for answer in answers}
    assert sum(answer.result == "accepted" for answer in answers) <= len(sandbox.received)
    assert_sent_at_most_once(sandbox)
    await until_accepted(providers, a_target(sandbox, provider))


async def test_a_dropped_connection_is_a_retry_and_nothing_is_resent(sandbox, connect, provider):
    providers = await connect(provider)
    sending = await hung_requests(sandbox, providers, provider, 20)
    sandbox.drop_connections(provider)
    assert results(await sending) == {"retry"}
    sandbox.restore()
    await until_accepted(providers, a_target(sandbox, provider))
    assert len(sandbox.received) == 22


async def test_a_reset_stream_is_a_retry_and_the_connection_stays(sandbox, connect, provider):
    providers, target = await connect(provider), a_target(sandbox, provider)
    sandbox.reset_streams(provider)
    answer = await providers.send(target, a_push())
    assert answer.result == "retry"
    assert answer.detail != "no answer in time"
    sandbox.restore()
    await until_accepted(providers, target)
    assert [record.connection for record in sandbox.received] == [1, 1]


async def test_a_hung_request_ends_at_the_deadline_and_frees_its_stream(sandbox, connect, provider):
    providers = await connect(provider)
    await until_accepted(providers, a_target(sandbox, provider))
    providers._providers[provider].timeout_seconds = 0.2
    sandbox.hang(provider)
    answers = await send_all(providers, targets(sandbox, provider, 10))
    assert {(answer.result, answer.detail) for answer in answers} == {
        ("retry", "no answer in time")
    }
    await until(lambda: open_streams(sandbox, provider) == 0)


async def test_a_request_that_ran_out_of_time_in_line_is_never_sent(sandbox, connect):
    providers = await connect("apns")
    sandbox.hang("apns")
    # The connection is new, so its one stream is taken and the rest must wait.
    first = asyncio.create_task(providers.send(a_target(sandbox, "apns"), a_push()))
    await until(lambda: sandbox.received)
    providers._providers["apns"].timeout_seconds = 0.1
    assert results(await send_all(providers, targets(sandbox, "apns", 10))) == {"retry"}
    providers._providers["apns"].timeout_seconds = 15
    sandbox.restore()
    await first
    await until_accepted(providers, a_target(sandbox, "apns"))
    assert len(sandbox.received) == 2


async def test_a_cancelled_send_leaves_the_others_alone(sandbox, connect, provider):
    providers = await connect(provider)
    others = await hung_requests(sandbox, providers, provider, 5)
    doomed = asyncio.create_task(providers.send(a_target(sandbox, provider), a_push()))
    await until(lambda: open_streams(sandbox, provider) == 6)
    doomed.cancel()
    await asyncio.wait([doomed])
    sandbox.restore()
    assert results(await others) == {"accepted"}
    assert doomed.cancelled()


async def test_one_nid_for_several_devices_gets_each_its_own_answer(sandbox, connect):
    providers, devices = await connect("apns"), targets(sandbox, "apns", 10)
    sandbox.answer("apns", "throttled", token=devices[4].token)
    answers = await send_all(providers, devices, nid=a_push().nid)
    assert [a.result for a in answers] == ["accepted"] * 4 + ["throttled"] + ["accepted"] * 5


async def test_a_hanging_provider_holds_up_no_other(sandbox, connect):
    providers = await connect("")
    sending = await hung_requests(sandbox, providers, "apns", 256)
    assert results(await send_all(providers, targets(sandbox, "fcm", 50))) == {"accepted"}
    assert not sending.done()
    sandbox.restore()
    assert results(await sending) == {"accepted"}


async def test_a_closed_port_is_a_retry(sandbox, connect):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{unused.getsockname()[1]}"
        providers = await connect("apns", {"apns.production_url": url})
        answers = await send_all(providers, targets(sandbox, "apns", 20))
    assert results(answers) == {"retry"}
    assert all(answer.detail.startswith("the connection failed") for answer in answers)


async def test_an_unknown_certificate_is_refused(sandbox, connect, provider):
    providers = await connect(provider, {f"{provider}.ca_file": None})
    answer = await providers.send(a_target(sandbox, provider), a_push())
    assert answer.result == "retry"
    assert "certificate" in answer.detail
    assert not sandbox.received


class Proxy:
    """An HTTP CONNECT proxy to loopback, whose open tunnels can go silent."""

    def __init__(self):
        self.heads, self.writers, self.silent = [], [], set()

    async def serve(self, reader, writer):
        self.heads.append(head := (await reader.readuntil(b"\r\n\r\n")).decode())
        far = await asyncio.open_connection("127.0.0.1", urlsplit(f"//{head.split()[1]}").port)
        self.writers += [writer, far[1]]
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        pipes = self.pipe(reader, far[1]), self.pipe(far[0], writer)
        await asyncio.gather(*pipes, return_exceptions=True)

    async def pipe(self, reader, writer):
        while data := await reader.read(65536):
            if writer not in self.silent:
                writer.write(data)
        writer.close()


@pytest.fixture
async def proxy():
    proxy = Proxy()
    async with await asyncio.start_server(proxy.serve, "127.0.0.1", 0) as server:
        proxy.url = f"http://ann:secret@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield proxy
        for writer in proxy.writers:
            writer.transport.abort()


async def test_a_proxy_is_used_only_when_set(sandbox, connect, provider, proxy, monkeypatch):
    for name in ("https_proxy", "all_proxy", "HTTPS_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, proxy.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    target = a_target(sandbox, provider)
    await until_accepted(await connect(provider), target)
    assert not proxy.heads
    settings = {f"{provider}.proxy": proxy.url}
    await until_accepted(await connect(provider, settings), target)
    assert len(proxy.heads) == (2 if provider == "fcm" else 1)
    assert all("Basic YW5uOnNlY3JldA==" in head for head in proxy.heads)


async def test_a_silent_connection_is_replaced(sandbox, connect, proxy, monkeypatch):
    monkeypatch.setattr(connection, "PING_SECONDS", 0.1)
    settings = {"apns.proxy": proxy.url, "apns.timeout": "700ms"}
    providers, target = await connect("apns", settings), a_target(sandbox, "apns")
    await until_accepted(providers, target)
    proxy.silent.update(proxy.writers)
    await until_accepted(providers, target)
    assert sandbox.received[-1].connection > sandbox.received[0].connection


@pytest.mark.parametrize(
    "limits",
    [
        [],
        ["--max-concurrent-streams=1"],
        ["--window-bits=7", "--connection-window-bits=8", "--header-table-size=0"],
    ],
    ids=["defaults", "one stream", "tiny windows"],
)
async def test_the_apns_client_against_nghttpd(sandbox, connect, tmp_path, limits):
    known, unknown = targets(sandbox, "apns", 150), targets(sandbox, "apns", 150)
    with nghttpd(tmp_path, [target.token for target in known], limits) as server:
        providers = await connect("apns", server.settings)
        answers = await send_all(providers, known + unknown)
    assert results(answers[:150]) == {"accepted"}
    assert {(answer.result, answer.detail) for answer in answers[150:]} == {
        ("program_error", "404")
    }
