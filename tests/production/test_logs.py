"""Logs and sampling. Each runs in a process of its own, because they are set up for good."""

import json
import subprocess
import sys
import textwrap

import pytest

from tocsin.schemas.errors import SettingsError
from tocsin.settings import settings_from
from tocsin.testing.services.base import free_port


def run(body, settings=None, before=""):
    script = f"""
import asyncio, gc, logging, sys
{before}
from tocsin.connectors.telemetry.instruments import *
from tocsin.connectors.telemetry.setup import set_up
from tocsin.settings import settings_from
set_up(settings_from({settings or {}!r}), "worker")
{textwrap.dedent(body)}
"""
    return subprocess.run([sys.executable, "-"], input=script, capture_output=True, text=True)


def test_libraries_and_exceptions_leak_nothing_even_at_debug():
    done = run(
        """
        from aiokafka.errors import KafkaConnectionError
        secret = "hunter" + "2"
        for name in ("aiokafka.conn", "faust.app", "mode.services", "aioapns"):
            logging.getLogger(name).setLevel(logging.DEBUG)
            logging.getLogger(name).critical("record %s", secret)
        logging.getLogger("psycopg").debug(secret)
        logging.getLogger("tocsin.streams").debug("ours")

        async def fail(error):
            raise error

        async def main():
            asyncio.create_task(fail(KafkaConnectionError(secret)))
            asyncio.create_task(fail(ConnectionResetError(secret)))
            asyncio.create_task(fail(KeyError(secret)))
            await asyncio.sleep(0)

        asyncio.run(main())
        gc.collect()
        raise ValueError(secret)
        """,
        {"log.level": "DEBUG"},
    )
    assert "hunter2" not in done.stderr
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert [(e["level"], e["message"], e.get("exception", "").split("\n")[0]) for e in lines] == [
        ("DEBUG", "ours", ""),
        ("ERROR", "Task exception was never retrieved", "KeyError"),
        ("CRITICAL", "stopped by a fault in Tocsin", "ValueError"),
    ]
    assert done.returncode == 1


def test_text_cannot_steer_the_terminal_or_forge_a_line():
    body = r"logging.getLogger('tocsin').warning('a\x1b[2J\nforged')"
    first, second = run(body, {"log.format": "text"}).stderr.splitlines()
    assert first.endswith(r"Z worker WARNING a\x1b[2J")
    assert second == "  forged"


def test_without_export_no_sdk_is_loaded_and_no_span_is_made():
    body = """
        with send_span("00-" + "a" * 32 + "-" + "1" * 16 + "-01", "apns", "dm") as span:
            print(span.get_span_context().is_valid, "opentelemetry.sdk" in sys.modules)
        """
    assert run(body).stdout == "False False\n"


def test_a_broadcast_makes_few_spans_and_a_dead_collector_one_line():
    body = """
        from tocsin.connectors.telemetry import instruments
        instruments.monotonic = lambda: 1.0
        spans = [send_span(None, "apns", "dm").__enter__() for _ in range(1000)]
        print(sum(span.is_recording() for span in spans))
        for span in spans:
            span.end()
        """
    settings = {
        "telemetry.otlp_endpoint": f"http://127.0.0.1:{free_port()}",
        "telemetry.sample_ratio": 1,
        "telemetry.max_spans_per_second": 7,
    }
    done = run(body, settings)
    assert (done.returncode, done.stdout) == (0, "7\n")
    [line] = map(json.loads, done.stderr.splitlines())
    assert line["logger"].startswith(("opentelemetry", "urllib3")) and "exception" not in line


def test_a_missing_extra_is_named():
    before = """
from tocsin.cli import main
sys.modules["opentelemetry.sdk"] = None
sys.argv = ["tocsin", "worker", "--config", "/dev/null", "--set", "telemetry.prometheus_port=0"]
main()
"""
    done = run("", before=before)
    assert (done.returncode, done.stderr) == (
        2,
        "tocsin: setting telemetry.prometheus_port: needs the telemetry extra: "
        "pip install 'tocsin[telemetry]'\n",
    )


@pytest.mark.parametrize(
    ("endpoint", "cause"),
    [
        ("127.0.0.1:4318", "OTLP/HTTP address"),
        ("http://me:hunter2@127.0.0.1:4318", "no credentials"),
        ("http://127.0.0.1:4318/v1/traces", "before /v1/"),
    ],
)
def test_a_wrong_endpoint_is_refused(endpoint, cause):
    with pytest.raises(SettingsError, match=cause) as raised:
        settings_from({"telemetry.otlp_endpoint": endpoint})
    assert "hunter2" not in str(raised.value)
